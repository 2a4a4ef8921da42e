import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.search.bm25 import BM25Index
from rag_tools.search.dates import extract_date_terms

TEMPLATES = [
    *("{0:%Y-%m-%d}", "{0:%Y%m%d}", "{0:%d.%m.%Y}", "{0.month}/{0.day}/{0.year}", "{0:%d/%m/%Y}", "{0:%d-%b-%Y}"),
    *("{0:%B} {0.day}, {0.year}", "{0.day}th of {0:%B %Y}", "{0:%b}. {0.day} {0.year}"),
    "{0.year}年{0.month}月{0.day}日",
]


@pytest.mark.parametrize(
    ("query", "expected", "distractor"),
    [
        ("version 1.2.0", "v1.2.0", "version 1.2.1 2.0.1"),
        ("XK200", "part XK-200", "XK-201 200"),
        ("XK-200", "part xk200", "XK-201 200"),
        ("os.path.join", "Call os.path.join(a, b) here", "os.path path.join"),
        ("12500", "12,500 euros", "12 or 500"),
        ("12,500", "12500 euros", "12 euros"),
        ("12.500,75", "12,500.75 euros", "12 500 75"),
        ("12500", "12\u202f500 euros", "12 or 500"),
        ("27", "twenty-seven days", "twenty or seven"),
        ("1347", "الفاتورة ١٣٤٧", "الفاتورة ١٣٤٨"),
        ("४२", "room 42", "room 24"),
        ("March 9, 2026", "meeting 2026-03-09", "meeting 2026-09-03"),
        ("2026-03-09", "٢٠٢٦/٠٣/٠٩", "2026-03-10"),
        ("ışık", "IŞIK", "KAPI"),
        ("İSTANBUL", "istanbul", "ankara"),
    ],
)
def test_exact_match_outranks_similar_text(query, expected, distractor):
    scores = BM25Index([expected, distractor, "other words"], exact_weight=2).compute_scores(query)
    assert scores[0] > scores[1]


@given(
    st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)),
    st.sampled_from(TEMPLATES),
)
def test_every_spelling_of_a_date_has_the_same_term(date, template):
    assert f"date:{date.year}-{date.month}-{date.day}" in extract_date_terms(f"On {template.format(date)}, we met.")


@pytest.mark.parametrize("text", ["1.2.10", "12 items in 2020", "2019-2020", "10:30", "2026-13-40"])
def test_other_numbers_are_not_dates(text):
    assert extract_date_terms(text) == []
