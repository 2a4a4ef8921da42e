"""How often one data set's queries find nothing in another set's index.

    python -m benchmarks.off_topic_accuracy DATA

DATA is laid out as for `benchmarks.retrieval_accuracy`.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.speed.timing import load_queries, read_lines
from rag_tools import Document, KnowledgeBase

INDEXED_SETS = ("covidqa", "awsdocs", "xquad-en", "xquad-de", "xquad-zh")
QUERY_SETS = ("xquad-en", "covidqa", "scifact", "awsdocs")
MAX_QUERY_COUNT = 400


def measure_rejection_rate(knowledge, directory):
    """Return the percentage of the queries in `directory` for which no passage is related."""
    queries = load_queries(directory)[:MAX_QUERY_COUNT]
    return 100 * fmean(not any(passage.related for passage in knowledge.search(query, k=8)) for query in queries)


def print_row(knowledge, root, name):
    # The XQuAD sets are translations of one another.
    cells = [
        "" if other.split("-")[0] == name.split("-")[0] else f"{measure_rejection_rate(knowledge, root / other):.0f}"
        for other in QUERY_SETS
    ]
    print(f"| {name} | {' | '.join(cells)} | {measure_rejection_rate(knowledge, root / name):.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data / "retrieval"
    print(f"| index | {' | '.join(QUERY_SETS)} | its own queries |\n" + "|---" * (len(QUERY_SETS) + 2) + "|")
    for name in INDEXED_SETS:
        documents = read_lines(root / name / "docs.jsonl.gz")
        with tempfile.TemporaryDirectory() as directory, KnowledgeBase(directory) as knowledge:
            knowledge.add([Document(item["id"], item["text"], item["title"]) for item in documents])
            print_row(knowledge, root, name)


if __name__ == "__main__":
    main()
