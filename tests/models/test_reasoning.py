import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.models.reasoning import ReasoningSplitter, strip_reasoning

TAGGED_CASES = [
    ("<think>a < b</think>Yes.", "a < b", "Yes."),
    (" \n<think>\n\n</think>\n\nYes.", "", "Yes."),
    ("<thinking>a</thinking> <think>b</think>Yes <think>c</think>", "ab", "Yes <think>c</think>"),
    ("[THINK]a[/THINK][1] says so.", "a", "[1] says so."),
    ("<think>Cut off at the token limit", "Cut off at the token limit", ""),
]
PLAIN_ANSWERS = ["", "<", "<thi", "  indented", "<table>", "Close it with </think>.", "Like:\n<think>\na\n</think>\n"]


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"), [*TAGGED_CASES, *((text, "", text) for text in PLAIN_ANSWERS)]
)
@given(chunk_size=st.integers(1, 20))
def test_split_is_independent_of_chunk_boundaries(text, reasoning, answer, chunk_size):
    splitter = ReasoningSplitter()
    chunks = [splitter.add_chunk(text[start : start + chunk_size]) for start in range(0, len(text), chunk_size)]
    assert "".join(chunks) + splitter.flush() == answer
    assert splitter.get_reasoning_and_answer() == (reasoning, answer)


def test_block_opened_by_the_chat_template_is_stripped():
    assert strip_reasoning("Passage [2] is unrelated.\n</think>\n\nYes [1].") == "Yes [1]."
