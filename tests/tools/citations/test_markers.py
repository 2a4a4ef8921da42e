import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Passage
from rag_tools.tools.citations.markers import find_cited_numbers, renumber_citations

PASSAGES = [
    Passage("Leave is 27 days.", "leave.md"),
    Passage("Read argv[1] from rows.", "cli.md"),
    Passage("C", "c.md"),
]


@pytest.mark.parametrize(
    "code",
    [
        "`sys.argv[1]`",
        "`[2]`",
        "``a ` [2]``",
        "`x\n[2]`",
        "<code>[2]</code>",
        "argv[1]",
        "rows[2]",
        "grid[1][2]",
        "line.split()[2]",
        'data["key"][2]',
        "shape = [1, 2]",
        "zeros([1, 2])",
        "in [0, 1]",
        "\n```python\nprint( [1, 2] )\n```\n",
        "\r\n~~~\r\n[2]\r\n\r\n[1]\r\n~~~\r\n",
        "\n````\n```\n[2]\n```\n````\n",
        "\n\n1. Run:\n   ```\n   [2]\n   ```\n",
        "\n> ```\n> [2]\n> ```\n\n",
        "\n\n    print [2]\n\n",
    ],
)
def test_code_is_not_cited_or_renumbered(code):
    assert find_cited_numbers(f"Use {code}.", PASSAGES) == []
    assert renumber_citations(f"Use {code} as shown [3].", PASSAGES, [7, 8, 9]) == f"Use {code} as shown [9]."


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Yes [1][3].", "Yes [7][9]."),
        ("Yes.[2] No [1-3], [1, 2].", "Yes.[8] No [7, 8, 9], [7, 8]."),
        ("Call `run`[2] (see [1]) (twice)[3].", "Call `run`[8] (see [7]) (twice)[9]."),
        ("保修两年[1]。", "保修两年[7]。"),
        ("You get 27 days[1][3].", "You get 27 days[7][9]."),
        ("You get 27 days[1], paid monthly [2].", "You get 27 days[7], paid monthly [8]."),
        ("It is paid monthly[2]. You get 27 days[1].", "It is paid monthly[8]. You get 27 days[7]."),
        ("A stray ` [1].\n\nAnother ` [2].", "A stray ` [7].\n\nAnother ` [8]."),
        ("- a\n    - b [1]\n\n      c [2]", "- a\n    - b [7]\n\n      c [8]"),
        ("a | b\n-|-\n`[1]` | [2]\nx [3] | y", "a | b\n-|-\n`[1]` | [8]\nx [9] | y"),
        ("See [1].\n```\nunclosed [2]", "See [7].\n```\nunclosed [2]"),
        ("Unknown [12], reversed [3-1].", "Unknown [12], reversed [3-1]."),
    ],
)
def test_citations_in_prose_are_renumbered(answer, expected):
    assert renumber_citations(answer, PASSAGES, [7, 8, 9]) == expected


@given(
    st.lists(st.sampled_from(["`", "```", "\n", "\r", "\0", " ", "    ", "> ", "|", "-", "a", "[1]", "[2]"])).map(
        "".join
    )
)
def test_renumbering_changes_only_numbers(text):
    renumbered = renumber_citations(text, PASSAGES, [7, 8, 9])
    assert renumbered.replace("[7]", "[1]").replace("[8]", "[2]") == text
