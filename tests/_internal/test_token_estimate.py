import pytest
import tiktoken

from rag_tools import default_embedder
from rag_tools._internal.token_estimate import estimate_tokens


@pytest.mark.parametrize(
    "text",
    [
        "Full-time employees get 27 days of paid vacation a year.",
        "Die Krankenversicherungsbeiträge steigen im nächsten Jahr.",
        "请先给电池充电，然后再骑行。",
        "배터리를 먼저 충전하세요",
        "Сначала зарядите аккумулятор",
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822c",
        'if (x[i] != y->z) { return "%s\\n"; }',
    ],
)
def test_estimate_exceeds_real_token_counts(text):
    assert estimate_tokens(text) >= default_embedder().count_tokens(text)
    assert estimate_tokens(text) >= len(tiktoken.get_encoding("cl100k_base").encode(text))
