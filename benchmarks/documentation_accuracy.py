"""How often one passage holds a whole answer from the documentation and source of installed packages.

    python -m benchmarks.documentation_accuracy [--index DIRECTORY]

The questions in documentation_questions.jsonl are model-labelled. Each quotes a few words from the start and from the
end of its answer, which is whole if one passage has both, in that order. Each package's README, as its metadata
holds it, is indexed with its top-level modules.
"""

import argparse
import json
import tempfile
from importlib.metadata import distribution
from itertools import groupby
from pathlib import Path

from rag_tools import KnowledgeBase, RAGTool

QUESTIONS_PATH = Path(__file__).with_name("documentation_questions.jsonl")


def copy_package_files(package, directory):
    installed = distribution(package)
    directory.mkdir(parents=True, exist_ok=True)
    extension = "md" if "markdown" in installed.metadata["Description-Content-Type"] else "rst"
    (directory / f"README.{extension}").write_text(installed.metadata["Description"], encoding="utf-8")
    for path in Path(installed.locate_file(package)).glob("*.py"):
        path.copy_into(directory)


def contains_answer(text, question):
    _, start, rest = " ".join(text.split()).partition(question["answer_start"])
    return bool(start) and question["answer_end"] in rest


def measure_package(package, questions, directory):
    """Return the numbers of whole answers through `kb.search` and `RAGTool`, and the queries that the tool missed."""
    copy_package_files(package, directory / "files")
    with KnowledgeBase(directory / "index") as knowledge:
        knowledge.sync(directory / "files")
        tool = RAGTool(knowledge)
        search_count, missed_queries = 0, []
        for question in questions:
            passages = knowledge.search(question["query"], k=tool.k)
            search_count += any(contains_answer(passage.text, question) for passage in passages)
            passages = tool.call({"query": question["query"]}).sources
            if not any(contains_answer(passage.text, question) for passage in passages):
                missed_queries.append(question["query"])
    return search_count, len(questions) - len(missed_queries), missed_queries


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--index", type=Path, help="a directory that keeps the indexes between runs")
    options = parser.parse_args()
    all_questions = [json.loads(line) for line in QUESTIONS_PATH.read_text(encoding="utf-8").splitlines()]
    all_missed_queries = []
    print("| package | questions | kb.search | RAGTool |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for package, group in groupby(all_questions, lambda question: question["package"]):
            questions, directory = list(group), (options.index or Path(temporary_directory)) / package
            search_count, tool_count, missed_queries = measure_package(package, questions, directory)
            all_missed_queries += missed_queries
            print(f"| {package} {distribution(package).version} | {len(questions)} | {search_count} | {tool_count} |")
    print("", *(f"Missed: {query}" for query in all_missed_queries), sep="\n")


if __name__ == "__main__":
    main()
