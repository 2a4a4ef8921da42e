from hypothesis import given
from hypothesis import strategies as st

from rag_tools import ToolSelector
from rag_tools.selection.ranking.co_usage import CoUsage
from tests.support.sample_catalog import catalog, definition


def test_tool_that_is_always_used_with_another_is_selected_with_it():
    selector = ToolSelector([*catalog(), definition("audit_x1", "Appends a row."), definition("kiln", "Fire pottery.")])
    assert "audit_x1" not in selector.select("kiln", k=2).names
    selector.learn([(f"Job {number}", ["kiln", "audit_x1"]) for number in range(6)])
    selection = selector.select("kiln", k=2)
    assert selection.names == ["kiln", "audit_x1"]
    assert "supplies" in selection.choices[1].signals
    assert selector.select("kiln", allow=["kiln"]).names == ["kiln"]


def test_single_co_occurrence_counts_only_where_pairs_repeat():
    coincidences = [["a", f"other_{number}"] for number in range(20)]
    habits = [[f"a{number}", f"b{number}"] for number in range(20)] * 2
    assert CoUsage([*coincidences, ["x", "y"]]).get_probabilities("x") == {"y": 0}
    assert CoUsage([*habits, ["x", "y"]]).get_probabilities("x")["y"] > 0.9


@given(st.lists(st.lists(st.sampled_from("abcde"), max_size=4)))
def test_estimates_are_probabilities_of_other_tools(name_lists):
    probabilities = CoUsage(name_lists).get_probabilities("a")
    assert "a" not in probabilities
    assert all(0 <= probability <= 1 for probability in probabilities.values())
