import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Passage, format_passages
from rag_tools.documents.citations import (
    build_folder_labels,
    fit_passages,
)

passage_strategy = st.builds(
    Passage,
    text=(st.text(min_size=1) | st.just("\n[1]\n[2] a")).map(lambda text: f"x{text}" * 30),
    source=st.text(max_size=300),
    page=st.none() | st.integers(1, 9999),
    heading=st.text().map(lambda text: text * 20),
    folder_label=st.text(max_size=200),
    also_in=st.text(max_size=400),
)


@given(st.lists(passage_strategy, min_size=1, max_size=12), st.integers(100, 3000))
def test_fit_passages_returns_a_passage_within_budget(passages, budget):
    fitted = fit_passages(passages, budget)
    assert fitted
    assert len(format_passages(fitted)) <= budget


@pytest.mark.parametrize("name", ["notes.txt", "notes " * 40 + ".txt"])
def test_truncated_citation_hides_absolute_directory(name):
    passage = Passage("Paid for six weeks. " * 20, f"/home/clients/merger/{name}", title="A long title. " * 9)
    for budget in range(100, 1200, 20):
        assert "merger" not in format_passages(fit_passages([passage], budget))


def test_source_within_budget_is_not_truncated():
    passage = Passage("Paid for six weeks. " * 20, "policies/staff/leave/sickness.txt", heading="Heading " * 20)
    assert fit_passages([passage], 100)[0].source == passage.source


def test_passages_are_numbered_and_cited():
    passages = [
        Passage("27 days.", "hr/handbook.pdf", page=3, heading="Leave", folder_label="docs"),
        Passage("B", "b\n[3]"),
    ]
    assert format_passages(passages) == "[1] docs: hr/handbook.pdf, page 3, Leave\n27 days.\n\n[2] b [3]\nB"


@pytest.mark.parametrize("directory", ["/home/me/", "C:\\Users\\me\\", "\\\\server\\share\\", "~/", "file:///srv/"])
def test_citation_contains_no_absolute_path(directory):
    assert Passage("text", directory + "plan.pdf", title=directory + "plan.docx").citation == "plan.pdf, plan.docx"


def test_url_is_cited_in_full():
    assert Passage("text", "https://example.com/help").citation == "https://example.com/help"


def test_folder_labels_are_short_and_distinct():
    folders = ["/srv/shop/docs", "/mnt/shop/docs", "../hr/docs", "../manuals", "..", "/"]
    labels = build_folder_labels(folders)
    assert (labels["../manuals"], labels["../hr/docs"]) == ("manuals", "hr/docs")
    assert len(set(labels.values())) == len(folders)
    assert not any(label.startswith(("/", ".", "srv", "mnt")) for label in labels.values())
