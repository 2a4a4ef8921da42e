"""Compares tool selection with LangChain's, LlamaIndex's and Ratel's retrievers, all on the default embedding model.

    python -m benchmarks.selection_accuracy DATA [--peers NAME ...] [--plot recall.png]

DATA contains tools/NAME/{tools,queries}.jsonl.gz.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.peer_selectors import (
    build_langchain_bm25_retriever,
    build_langchain_embedding_retriever,
    build_llamaindex_retriever,
    build_ratel_retriever,
)
from benchmarks.speed.timing import read_lines
from rag_tools import ToolSelector
from rag_tools.embeddings import default_embedder
from rag_tools.embeddings.cache import CachedEmbedder
from rag_tools.evaluation.metrics import compute_ndcg
from rag_tools.evaluation.tool_selection import build_messages
from rag_tools.selection.budget import build_definition_counter
from tests.support.embeddings_server import EmbeddingsServer

K = 5
MAX_K = 20
OUR_SYSTEM = "rag-tools"
PEER_NAMES = ("langchain-embedding", "langchain-bm25", "llamaindex", "ratel")


@dataclass(frozen=True)
class DatasetResults:
    """Each query's relevant tools, each system's ranking for each query, and each definition's token count."""

    relevant: list[set[str]]
    ranked: dict[str, list[list[str]]]
    tokens: dict[str, int]

    def get_pairs(self, system):
        """Return the (ranked names, relevant names) of each query."""
        return list(zip(self.ranked[system], self.relevant, strict=True))


def rank_queries(selector, queries):
    return [
        selector.select(build_messages(query["query"], query.get("history", ())), MAX_K).ranked for query in queries
    ]


def measure_dataset(directory, peer_names, embeddings_url):
    definitions, queries = read_lines(directory / "tools.jsonl.gz"), read_lines(directory / "queries.jsonl.gz")
    selector, embedder = ToolSelector(definitions), CachedEmbedder(default_embedder())
    peer_builders = {
        "langchain-embedding": lambda: build_langchain_embedding_retriever(definitions, embedder, MAX_K),
        "langchain-bm25": lambda: build_langchain_bm25_retriever(definitions, MAX_K),
        "llamaindex": lambda: build_llamaindex_retriever(definitions, embedder, MAX_K),
        "ratel": lambda: build_ratel_retriever(definitions, embeddings_url, MAX_K),
    }
    ranked = {OUR_SYSTEM: rank_queries(selector, queries)}
    for name in peer_names:
        retrieve = peer_builders[name]()
        ranked[name] = [retrieve(query["query"]) for query in queries]
    count_tokens = build_definition_counter()
    tokens = {tool.name: count_tokens(tool.definition()) for tool in selector}
    return DatasetResults([set(query["relevant"]) for query in queries], ranked, tokens)


def compute_accuracy(pairs):
    complete = fmean(relevant <= set(names[:K]) for names, relevant in pairs)
    return 100 * complete, 100 * fmean(compute_ndcg(names, relevant, K) for names, relevant in pairs)


def format_cell(metrics):
    return "{:.1f} / {:.1f}".format(*metrics)


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def report_accuracy(datasets):
    systems = list(next(iter(datasets.values())).ranked)
    metrics = {
        name: [compute_accuracy(results.get_pairs(system)) for system in systems] for name, results in datasets.items()
    }
    rows = [[name, len(datasets[name].relevant), *map(format_cell, row)] for name, row in metrics.items()]
    means = [format_cell(map(fmean, zip(*column, strict=True))) for column in zip(*metrics.values(), strict=True)]
    print_table(f"complete@{K} / nDCG@{K}", ["set", "queries", *systems], [*rows, ["mean", "", *means]])


def report_tokens(datasets):
    rows = []
    for name, results in datasets.items():
        total_tokens = sum(results.tokens.values())
        sent_tokens = fmean(sum(map(results.tokens.get, names[:K])) for names in results.ranked[OUR_SYSTEM])
        rows.append(
            [
                name,
                f"{len(results.tokens):,}",
                f"{total_tokens:,}",
                f"{sent_tokens:,.0f}",
                f"{1 - sent_tokens / total_tokens:.1%}",
            ]
        )
    print_table("Tokens of definitions in a request", ["set", "tools", "all tools", f"{K} selected", "saved"], rows)


def report_learning(directory):
    """Report accuracy after `learn`. Half B shows what examples for half A cost the tools that have none."""
    definitions, queries, usage = (read_lines(directory / f"{name}.jsonl.gz") for name in ("tools", "queries", "usage"))
    names = [definition["function"]["name"] for definition in definitions]
    half_a = set(names[::2])
    rows = []
    for label, learned_names in (("no tool", set()), ("half A", half_a), ("every tool", set(names))):
        selector = ToolSelector(definitions)
        selector.learn(example for example in usage if learned_names.issuperset(example["relevant"]))
        pairs = list(zip(rank_queries(selector, queries), (set(query["relevant"]) for query in queries), strict=True))
        half_a_pairs = [pair for pair in pairs if pair[1] <= half_a]
        half_b_pairs = [pair for pair in pairs if not pair[1] & half_a]
        rows.append(
            [
                label,
                *(format_cell(compute_accuracy(subset)) for subset in (pairs, half_a_pairs, half_b_pairs)),
            ]
        )
    header = ["learned", "all queries", "queries for half A", "queries for half B"]
    print_table(f"complete@{K} / nDCG@{K} after learn, {directory.name}", header, rows)


def plot_recall(datasets, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.9 * len(datasets), 3.3), layout="constrained")
    panels = figure.subplots(1, len(datasets), sharey=True, squeeze=False)[0]
    ks = range(1, MAX_K + 1)
    for panel, (name, results) in zip(panels, datasets.items(), strict=True):
        for system, style in zip(results.ranked, ("-", "--", ":", "-.", (0, (5, 1))), strict=False):
            pairs = results.get_pairs(system)
            recall = [
                100 * fmean(len(relevant & set(names[:k])) / len(relevant) for names, relevant in pairs) for k in ks
            ]
            panel.plot(ks, recall, style, label=system, linewidth=2.4 if system == OUR_SYSTEM else 1.4)
        panel.set(title=name, xlabel="k", xticks=[1, 5, 10, 15, 20], ylim=(0, 100))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("needed tools among the first k, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEER_NAMES, default=PEER_NAMES)
    parser.add_argument("--plot", type=Path, help="where to save recall against k; needs matplotlib")
    options = parser.parse_args()
    directories = sorted(path.parent for path in options.data.glob("tools/*/queries.jsonl.gz"))
    if not directories:
        parser.error(f"{options.data} has no tools/NAME/queries.jsonl.gz")
    with EmbeddingsServer(real=True, max_inputs=10**6, max_request_tokens=10**8) as server:
        datasets = {
            directory.name: measure_dataset(directory, options.peers, server.base_url) for directory in directories
        }
    report_accuracy(datasets)
    report_tokens(datasets)
    if options.plot:
        plot_recall(datasets, options.plot)
    for directory in directories:
        if (directory / "usage.jsonl.gz").exists():
            report_learning(directory)


if __name__ == "__main__":
    main()
