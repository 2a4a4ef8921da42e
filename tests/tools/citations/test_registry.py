import json
import pickle
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from rag_tools import Passage, Toolbox, ToolCall, ToolResult, format_passages, tool
from rag_tools.tools import CitationRegistry, resolve_citations
from rag_tools.tools.citations.formatting import format_cited_answer

EARLIER = [Passage(f"Earlier {number}.", "earlier.md", number=number) for number in range(1, 7)]
PASSAGES = (Passage("Leave is 27 days, see note [2] below.", "a [1].md"), Passage("Pay is monthly.", "b.md"))


@tool
def search(query: str) -> ToolResult:
    passages = [Passage(f"About {word}.", f"{word}.md") for word in query.split()]
    return ToolResult(format_passages(passages), sources=tuple(passages))


def get_numbers(result):
    return [passage.number for passage in result.sources]


def renumber(content):
    return CitationRegistry(EARLIER).number_result(ToolResult(content, sources=PASSAGES)).content


def test_lone_call_starts_at_one():
    assert get_numbers(search.call({"query": "a b"})) == get_numbers(search.call({"query": "c d"})) == [1, 2]


def test_toolbox_run_numbers_in_call_order_and_reuses_numbers():
    results = Toolbox([search]).run([ToolCall(query, "search", {"query": query}) for query in ("a b", "c a")])
    assert [get_numbers(result) for result in results] == [[1, 2], [3, 1]]
    assert results[1].content == "[3] c.md\nAbout c.\n\n[1] a.md\nAbout a."
    cited = resolve_citations("See [3] and [1, 9], not `x [2]`.", [*results[0].sources, *results[1].sources])
    assert [passage.source for passage in cited] == ["a.md", "c.md"]


def test_concurrent_calls_get_distinct_numbers():
    registry = CitationRegistry()
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda index: search.call({"query": f"a{index} b{index}"}, citations=registry), range(50))
    assert sorted(number for result in results for number in get_numbers(result)) == list(range(1, 101))


def test_restored_registry_continues_the_turn():
    first = search.call({"query": "a b"})
    registry = pickle.loads(pickle.dumps(CitationRegistry(first.sources)))
    assert get_numbers(search.call({"query": "b c"}, citations=registry)) == [2, 3]


def test_answer_and_source_list_are_renumbered():
    assert renumber(format_cited_answer("27 days [1], monthly [2].", PASSAGES)) == (
        "27 days [7], monthly [8].\n\nSources:\n[7] a [1].md\n[8] b.md"
    )


def test_document_text_and_json_arrays_are_not_renumbered():
    assert renumber(f"{PASSAGES[0].text} So [1].") == f"{PASSAGES[0].text} So [7]."
    assert json.loads(renumber('{"ids": [1], "answer": "Yes [2]."}')) == {"ids": [1], "answer": "Yes [8]."}


def test_tool_may_reformat_the_sources_of_other_calls():
    @tool
    def search_twice() -> ToolResult:
        passages = search.call({"query": "a b"}).sources + search.call({"query": "c"}).sources
        return ToolResult(format_passages(passages), sources=passages)

    result = search_twice.call(citations=CitationRegistry(EARLIER))
    assert result.content == format_passages(result.sources, [7, 8, 9])


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(["[1]", "[2] a.md", "\n", " ", "`", "x"])).map("".join), min_size=1))
def test_renumbering_equals_formatting_with_the_new_numbers(texts):
    passages = tuple(Passage(text, "a.md") for text in texts)
    registry = CitationRegistry(EARLIER)
    result = registry.number_result(ToolResult(format_passages(passages), sources=passages))
    assert result.content == format_passages(passages, get_numbers(result))
    assert registry.number_result(result) == result
