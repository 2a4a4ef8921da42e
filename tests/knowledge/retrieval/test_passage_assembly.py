from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Document, KnowledgeBase, RAGTool
from rag_tools.documents.document import Chunk
from rag_tools.knowledge.retrieval.passage_assembly import assemble_passages
from rag_tools.knowledge.retrieval.passage_conversion import build_passage
from rag_tools.knowledge.stores.protocol import DocumentRecord
from rag_tools.tools.citations.formatting import format_passages

STEPS = "\n".join(f"    total += compute_step_{number}(order)" for number in range(40))
FUNCTION = f'def compute_shipping(order):\n    """Return the shipping cost."""\n{STEPS}\n    return total'


def assemble(chunks, hit_indices, budget):
    record = DocumentRecord(None, "guide.md", "version")
    stored_chunks = {("version", index): chunk for index, chunk in enumerate(chunks)}
    hits = [build_passage(record, chunks[index], index, score=-rank) for rank, index in enumerate(hit_indices)]
    retriever = SimpleNamespace(
        fetch_chunks=lambda ids: {key: stored_chunks[key] for key in stored_chunks.keys() & ids}
    )
    return assemble_passages(hits, retriever, budget)


def build_chunks(headings):
    return [
        Chunk(f"<{index}>".ljust(100, "."), 0, None, heading, start_line=index, end_line=index, separator="\n")
        for index, heading in enumerate(headings)
    ]


def test_neighbouring_hits_are_merged_in_document_order_at_the_best_rank():
    passages = assemble(build_chunks("A" * 40), [21, 3, 20], 1000)
    assert [(passage.start_line, passage.end_line, passage.score) for passage in passages] == [(20, 21, 0), (3, 3, -1)]


def test_hit_is_completed_to_its_section_only_if_that_fits():
    chunks = build_chunks("ABBBC")
    assert [(passage.start_line, passage.end_line) for passage in assemble(chunks, [2], 1000)] == [(1, 3)]
    assert [(passage.start_line, passage.end_line) for passage in assemble(chunks, [2], 300)] == [(2, 2)]


@given(st.text("AB", min_size=1, max_size=30), st.integers(150, 3000), st.data())
def test_passages_are_disjoint_ordered_and_within_section_and_budget(headings, budget, data):
    chunks = build_chunks(headings)
    hit_indices = data.draw(st.lists(st.sampled_from(range(len(chunks))), min_size=1, max_size=8, unique=True))
    passages = assemble(chunks, hit_indices, budget)
    ranges = [range(passage.start_line, passage.end_line + 1) for passage in passages]
    indices = [index for index_range in ranges for index in index_range]
    assert len(indices) == len(set(indices))
    assert hit_indices[0] in ranges[0]
    assert [passage.score for passage in passages] == sorted((passage.score for passage in passages), reverse=True)
    assert len(format_passages(passages[:-1])) <= budget
    for passage, index_range in zip(passages, ranges, strict=True):
        assert passage.text == "\n".join(chunks[index].text for index in index_range)
        assert {headings[index] for index in index_range} == {passage.heading}


def test_tool_returns_a_whole_function_with_its_lines_and_url(sqlite_kb, documents_directory):
    (documents_directory / "shop.py").write_text(f"import os\n\n\n{FUNCTION}\n\n\ndef pay():\n    pass\n")
    sqlite_kb.sync(documents_directory, base_url="https://docs.example/")
    assert sqlite_kb.list_documents()[0].chunk_count > 3
    [passage] = RAGTool(sqlite_kb, k=1).call({"query": "shipping cost"}).sources
    assert (passage.text, passage.citation) == (FUNCTION, "shop.py, lines 4-46, compute_shipping")
    assert passage.url == "https://docs.example/shop.py"


def test_hits_of_an_overridden_search_are_not_completed(tmp_path, embedder):
    class RedactingKnowledgeBase(KnowledgeBase):
        def search(self, query, k=5, where=None):
            return [passage for passage in super().search(query, k, where) if "salary" not in passage.text]

    with RedactingKnowledgeBase(tmp_path, embedder) as knowledge:
        knowledge.add(Document("notes", "Holidays are long. " * 40 + "\n\n" + "The salary is high. " * 40))
        content = RAGTool(knowledge).call({"query": "holidays"}).content
    assert "Holidays" in content
    assert "salary" not in content
