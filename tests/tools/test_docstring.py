import pytest

from rag_tools.tools.docstring import Docstring


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("Count.\n\nArgs:\n    n: how\n        many\n\nAsk first.", "Count.\n\nAsk first."),
        ("Count.\n\nArgs:\n    n: how many\nReturns:\n    A sum.\n\nAsk first.", "Count.\n\nAsk first."),
        ("Count.\n\nModes:\n    a: up\n\nArgs:\n    n: how many", "Count.\n\nModes:\n    a: up"),
        ("Count.\n\n:param n: how\n    many\n:returns: A sum.\n\n.. note:: Slow.", "Count.\n\n.. note:: Slow."),
        ("Count\n:class:`Part` items.\n\n:param n: how many", "Count\n:class:`Part` items."),
        ("Count.\n\n@param n: how many", "Count."),
        ("Count.\n\nParameters\n----------\nn : int\n    how many\n\nNotes\n-----\nSlow.", "Count.\n\nNotes: Slow."),
        ("Count.\n\nKeyword Args:\n    n (int): how many", "Count."),
        ("Count.\n\nParameters:\n- n (int): how many\n\nReturns:\n    A sum.", "Count."),
        ("Count.\r\n\r\nArgs: \r\n\tn: how many\r\n", "Count."),
        ("Args:\n        n: how many\n    ", ""),
    ],
)
def test_arguments_are_found_and_no_prose_is_lost(text, description):
    assert Docstring.parse(text) == Docstring(description, {"n": "how many"})


def test_unparsable_section_stays_in_the_description():
    text = "Count.\n\nArgs:\n    n is how many"
    assert Docstring.parse(text) == Docstring(text, {})
