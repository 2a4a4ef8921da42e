import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Passage, as_passage
from rag_tools.documents.deduplication import deduplicate_passages

WORDS = [f"word{number}" for number in range(120)]
LONG_TEXT = " ".join(WORDS)
SHARED_TEXT = "Supported on Windows and Linux"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=6))
def test_overlapping_passages_give_each_word_once(windows):
    passages = [Passage(" ".join(WORDS[10 * start : 10 * (start + size)]), "a.md") for start, size in windows]
    unique = [word for passage in deduplicate_passages(passages, 9) for word in passage.text.split() if word != "…"]
    assert sorted(unique) == sorted({word for passage in passages for word in passage.text.split()})


def test_a_long_overlap_of_plain_strings_is_shown_once():
    passages = [as_passage(" ".join(words)) for words in (WORDS[:70], WORDS[50:])]
    assert " ".join(passage.text for passage in deduplicate_passages(passages, 9)) == LONG_TEXT


def test_duplicate_is_returned_once_and_cites_every_location():
    duplicates = [Passage(LONG_TEXT, f"{model}.md", heading="Warranty") for model in ("roadster", "cargo", "mini")]
    [unique] = deduplicate_passages(duplicates, 9)
    assert unique.text == LONG_TEXT
    assert unique.citation == "roadster.md, Warranty (the same text is in: cargo.md, Warranty; mini.md, Warranty)"


def test_the_list_of_copies_stays_short():
    [unique] = deduplicate_passages([Passage(LONG_TEXT, f"letter-{number}.md") for number in range(250)], 9)
    assert len(unique.citation) < 500
    assert unique.citation.endswith(" …)")


@pytest.mark.parametrize(
    "facts",
    [
        [Passage("Not covered.", "a.md", heading=heading) for heading in ("Theft", "Floods")],
        [Passage("Open nine to five.", source) for source in ("oslo.md", "bergen.md")],
        [Passage(SHARED_TEXT, "a.pdf", page=page) for page in (1, 7)],
        [Passage(SHARED_TEXT, "a.pdf", title=title) for title in ("Viewer", "Editor")],
        [Passage(text, "a.txt", "docs") for text in (SHARED_TEXT, f"Editor: {SHARED_TEXT} if paid for.")],
        [as_passage(text) for text in (SHARED_TEXT, f"Editor: {SHARED_TEXT} if paid for.")],
        [Passage(text, "a.md") for text in ("Theft: Not covered.", "Not covered. That is the rule for floods.")],
        [Passage(text, "a.md") for text in ("Floods are not", "not covered abroad")],
    ],
)
def test_same_text_about_another_subject_is_kept(facts):
    assert deduplicate_passages(facts, 9) == facts


@pytest.mark.parametrize("order", [1, -1])
def test_short_splitter_overlap_is_returned_once(order):
    passages = [Passage(text, "a.md") for text in ("Return the bike within 30", "within 30 days of delivery.")]
    unique = deduplicate_passages(passages[::order], 9)[::order]
    assert " ".join(passage.text for passage in unique) == "Return the bike within 30 days of delivery."


def test_near_copies_leave_room_for_other_passages_and_keep_their_differences():
    copies = [Passage(f"{LONG_TEXT} Claim within {days} days.", f"policy-{days}.md") for days in range(30, 42)]
    other = Passage("A night may cost 140 euros.", "limits.md")
    unique = deduplicate_passages([*copies, other], 8)
    assert [passage.source for passage in unique] == ["policy-30.md", "policy-31.md", "limits.md"]
    for days in range(32, 42):
        assert f'policy-{days}.md, except "within {days}" for "within 30"' in unique[0].citation
