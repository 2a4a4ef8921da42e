"""The tracing span of one search."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rag_tools._internal.tracing import start_span
from rag_tools.tools.passage import Passage


@contextmanager
def start_search_span(query: str, k: int) -> Iterator[list[Passage]]:
    """Run the block in a retrieval span. The block adds its results to the yielded list."""
    passages: list[Passage] = []
    with start_span("retrieval", attributes={"gen_ai.request.top_k": k}) as span:
        span.set_content("gen_ai.retrieval.query.text", query)
        yield passages
        span.set_attributes({"rag_tools.retrieval.passage_count": len(passages)})
        if span.records_content:  # A file name can be private too.
            documents = [{"id": passage.citation, "score": passage.score} for passage in passages]
            span.set_content("gen_ai.retrieval.documents", documents)


def trace_search(query: str, k: int, search: Callable[[], Sequence[Passage]]) -> list[Passage]:
    """Call `search` in a retrieval span, and return its results."""
    with start_search_span(query, k) as passages:
        passages += search()
    return passages
