"""Measures routing among ten knowledge bases with identical descriptions, beside the tools of a catalog.

    python -m benchmarks.content_routing DATA

DATA contains retrieval/NAME/{docs,queries}.jsonl.gz and tools/NAME/{tools,queries}.jsonl.gz. Each corpus is dealt out
to ten knowledge bases by title, so that all ten hold the same kind of text.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.speed.timing import read_lines
from rag_tools import Document, KnowledgeBase, RAGTool, SelectionPolicy, ToolSelector
from rag_tools.evaluation.tool_selection import build_messages

KNOWLEDGE_BASE_COUNT = 10
MAX_QUERY_COUNT = 100
# The number of documents to take from each corpus, which limits the time spent on embedding.
DOCUMENT_COUNTS = {"xquad-en": 240, "covidqa": 20, "scifact": 600, "awsdocs": 120}
CATALOG_NAMES = ("bfcl-chat", "toole")


def sample_evenly(items):
    return items[:: max(len(items) // MAX_QUERY_COUNT, 1)][:MAX_QUERY_COUNT]


def build_retrieval_tools(directory, index_directory):
    """Return the tools, and the (question, names of the tools that hold its answer) pairs."""
    queries = read_lines(directory / "queries.jsonl.gz")
    relevant_ids = {document_id for query in queries for document_id in query["relevant"]}
    documents = sorted(read_lines(directory / "docs.jsonl.gz"), key=lambda document: document["id"] not in relevant_ids)
    documents = documents[: DOCUMENT_COUNTS[directory.name]]
    titles = list(dict.fromkeys(document["title"] for document in documents))
    names_by_id = {
        document["id"]: f"search_{titles.index(document['title']) % KNOWLEDGE_BASE_COUNT}" for document in documents
    }
    tools = []
    for name in sorted(set(names_by_id.values())):
        knowledge = KnowledgeBase(index_directory / directory.name / name)
        own_documents = (document for document in documents if names_by_id[document["id"]] == name)
        knowledge.add([Document(document["id"], document["text"]) for document in own_documents])
        tools.append(RAGTool(knowledge, name=name))
    questions = [(query["query"], set(map(names_by_id.get, query["relevant"])) - {None}) for query in queries]
    return tools, sample_evenly([(question, names) for question, names in questions if names])


def measure_complete_fraction(selector, queries):
    return fmean(
        set(query["relevant"]) <= set(selector.select(build_messages(query["query"], query.get("history", ()))).ranked)
        for query in queries
    )


def measure_routing(tools, questions, catalog_directory):
    definitions = read_lines(catalog_directory / "tools.jsonl.gz")
    selector = ToolSelector([*definitions, *tools])
    # A definition has no index, so this selector ranks the knowledge bases by their descriptions.
    description_selector = ToolSelector([*definitions, *(tool.definition() for tool in tools)])
    tool_queries = sample_evenly(read_lines(catalog_directory / "queries.jsonl.gz"))
    policy = SelectionPolicy(selector)
    fractions = [
        fmean(not names.isdisjoint(description_selector.select(question, 2).names) for question, names in questions),
        fmean(not names.isdisjoint(selector.select(question, 2).names) for question, names in questions),
        fmean(not names.isdisjoint(policy.offer(build_messages(question, ())).names) for question, names in questions),
        measure_complete_fraction(description_selector, tool_queries),
        measure_complete_fraction(selector, tool_queries),
    ]
    return [f"{fraction:.1%}" for fraction in fractions]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--catalogs", nargs="+", default=CATALOG_NAMES)
    parser.add_argument("--indexes", type=Path, help="a directory that keeps the indexes between runs")
    options = parser.parse_args()
    print(
        "| corpus | catalog | questions | top 2 by description | top 2 by content | offered by an agent "
        "| other requests, without routing | other requests, with routing |\n" + "|---" * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        for corpus_name in DOCUMENT_COUNTS:
            index_directory = options.indexes or Path(temporary_directory)
            tools, questions = build_retrieval_tools(options.data / "retrieval" / corpus_name, index_directory)
            for catalog_name in options.catalogs:
                cells = measure_routing(tools, questions, options.data / "tools" / catalog_name)
                print(f"| {' | '.join([corpus_name, catalog_name, str(len(questions)), *cells])} |", flush=True)
            for tool in tools:
                tool.retriever.close()


if __name__ == "__main__":
    main()
