"""Decides which text of a finished turn describes the request that its tools served."""

from collections.abc import Sequence

from rag_tools.models.turns import Turn
from rag_tools.search.terms import hash_terms
from rag_tools.selection.learning.example_store import MAX_EXAMPLE_CHARACTERS

# A later message with fewer search terms, such as "yes, please" or "and tomorrow?", depends on the turn before it.
_MIN_SELF_CONTAINED_TERM_COUNT = 3


def extract_query(turns: Sequence[Turn], search_tool_name: str) -> str:
    """Return the request of the last of `turns`, or an empty string if it has none that would generalize."""
    text = turns[-1].text.strip()[:MAX_EXAMPLE_CHARACTERS]
    if len(turns) == 1 or len(hash_terms(text)) >= _MIN_SELF_CONTAINED_TERM_COUNT:
        return text
    # If the previous turn ran no tool, the assistant asked for a confirmation or a detail, and the request is there.
    previous_turn = turns[-2]
    return "" if set(previous_turn.called_names) - {search_tool_name} else extract_query(turns[:-1], search_tool_name)
