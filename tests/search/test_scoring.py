import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.search.scoring import compute_softmax, compute_z_scores, select_top_k


def test_z_scores_ignore_scale_and_offset():
    scores = np.float32([1, 2, 4])
    assert compute_z_scores(scores * 50 + 9) == pytest.approx(compute_z_scores(scores), abs=1e-5)
    assert compute_z_scores(np.float32([0.3, 0.3, 0.3])).tolist() == [0, 0, 0]


@given(st.lists(st.sampled_from([-np.inf, -1, 0, 0.5, 2])), st.integers(0, 9))
def test_top_k_equals_stable_sort_without_negative_infinity(scores, k):
    expected = sorted((row for row, score in enumerate(scores) if score > -np.inf), key=lambda row: -scores[row])
    assert select_top_k(np.float32(scores), k).tolist() == expected[:k]


def test_z_scores_use_statistics_of_masked_sample():
    assert compute_z_scores(np.float32([1, 3, 100]), np.float32([1, 3])).tolist() == [-1, 1, 98]


def test_softmax_gives_zero_probability_only_to_negative_infinity():
    probabilities = compute_softmax(np.float32([0, math.log(3), -1000, -np.inf]))
    assert probabilities[:2] == pytest.approx([0.25, 0.75])
    assert probabilities[2] > probabilities[3] == 0
