"""Score arithmetic shared by tool selection and retrieval: dot products, z-scores, softmax and top-k."""

import math

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]

# A smaller standard deviation is rounding noise.
_MIN_STANDARD_DEVIATION = 1e-6
# Keeps exp() in the normal float32 range, so that the logarithm of a probability is finite.
_MIN_SOFTMAX_EXPONENT = -60


def compute_dot_products(queries: NDArray[np.float32], vectors: NDArray[np.float32]) -> Scores:
    """Return `queries @ vectors.T`, on the calling thread.

    A matrix product would start BLAS threads. They spin long after it ends, which halves the speed of the next
    inference call on a machine with few cores.
    """
    products: Scores = np.vecdot(vectors[:, None], queries).T
    return products


def compute_z_scores(scores: Scores, sample: Scores | None = None) -> Scores:
    """Standardize `scores` along the last axis. Constant scores give zeros.

    With `sample`, its values determine the mean and the standard deviation instead.
    """
    sample = scores if sample is None else sample
    if not sample.size:
        return np.zeros_like(scores)
    sample_size = sample.shape[-1]
    mean = sample.sum(axis=-1, keepdims=True) / sample_size
    centered_sample = sample - mean
    deviation = np.sqrt(np.einsum("...i,...i->...", centered_sample, centered_sample) / sample_size)[..., None]
    centered = centered_sample if sample is scores else scores - mean
    z_scores: Scores = centered / np.where(deviation > _MIN_STANDARD_DEVIATION, deviation, np.float32(np.inf))
    return z_scores


def compute_softmax(scores: Scores) -> Scores:
    """Return the softmax along the last axis. Only a score of -inf gets probability 0."""
    exponents = scores - scores.max(axis=-1, keepdims=True)
    np.maximum(exponents, _MIN_SOFTMAX_EXPONENT, where=exponents > -np.inf, out=exponents)
    probabilities: Scores = np.exp(exponents, out=exponents)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


def compute_sigmoid(logit: float) -> float:
    """Return 1 / (1 + exp(-logit)), in a form that cannot overflow."""
    return (1 + math.tanh(logit / 2)) / 2


def select_top_k(scores: Scores, k: int) -> NDArray[np.intp]:
    """Return the indices of the `k` highest scores, best first. Ties keep index order, and -inf is excluded."""
    if k <= 0:
        return np.empty(0, np.intp)
    threshold = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    indices = np.flatnonzero(scores >= threshold if threshold > -np.inf else scores > threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
