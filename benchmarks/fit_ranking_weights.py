"""Fits `RankingWeights`, and judges the fit by leaving one data set out at a time.

    python -m benchmarks.fit_ranking_weights DATA [--ablate]

DATA contains tools/NAME/{tools,queries}.jsonl.gz. Copy the printed weights into rag_tools/selection/ranking/weights.py.

The script runs the real ranker once per weight, to measure how the logarithm of each candidate's score depends on the
logarithm of that weight. Every fit then minimizes a smooth rank loss on this linear model, which takes a second. A
penalty keeps the weights near the current ones, where the linear model holds; run the script again to move further.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import asdict, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.speed.timing import read_lines
from rag_tools import Toolbox, default_embedder
from rag_tools.embeddings.cache import CachedEmbedder
from rag_tools.evaluation.tool_selection import build_messages
from rag_tools.models.turns import parse_turns
from rag_tools.search.scoring import select_top_k
from rag_tools.selection.ranking.co_usage import CoUsage
from rag_tools.selection.ranking.indexed_tool import Example, build_indexed_tools
from rag_tools.selection.ranking.message_scores import MessageScorer
from rag_tools.selection.ranking.query_encoding import encode_query
from rag_tools.selection.ranking.ranker import rank_tools
from rag_tools.selection.ranking.tool_index import ToolIndex
from rag_tools.selection.ranking.weights import DEFAULT_WEIGHTS, RankingWeights

K = 5
COMPETITOR_COUNT = 12
LOG_STEP = 0.15
MIN_SCORE = 1e-9
RANK_TEMPERATURE = 0.5
PENALTY = 0.01
ITERATION_COUNT = 200
LEARNING_RATE = 5.0
ABLATED_WEIGHT = 1e-3
WEIGHT_NAMES = list(asdict(DEFAULT_WEIGHTS))
# These have no effect without examples, so they are fitted on the sets after learning.
EXAMPLE_WEIGHT_NAMES = [name for name in WEIGHT_NAMES if "example" in name or name.startswith("co_usage")]
OTHER_WEIGHT_NAMES = [name for name in WEIGHT_NAMES if name not in EXAMPLE_WEIGHT_NAMES]
EMBEDDER = CachedEmbedder(default_embedder())

encode_cached_query = cache(partial(encode_query, embedder=default_embedder()))


class Dataset:
    """One catalog and its labeled queries, in a fixed random order. Each text is embedded once.

    With `learns`, every second query is learned as an example, and the others are ranked.
    """

    def __init__(self, directory, *, learns=False):
        self.name = directory.name
        self._tools = list(Toolbox(read_lines(directory / "tools.jsonl.gz")))
        queries = read_lines(directory / "queries.jsonl.gz")
        random.Random(0).shuffle(queries)
        examples, queries = (queries[::2], queries[1::2]) if learns else ([], queries)
        self._co_usage = CoUsage(example["relevant"] for example in examples)
        self._examples_by_name = defaultdict(dict)
        vectors = EMBEDDER.embed_documents(
            [default_embedder().condense_query(example["query"]) for example in examples]
        )
        for example, vector in zip(examples, vectors, strict=True):
            for name in example["relevant"]:
                self._examples_by_name[name][example["query"]] = Example(vector, len(example["relevant"]))
        self._turns = [parse_turns(build_messages(query["query"], query.get("history", ()))) for query in queries]
        rows_by_name = {tool.name: row for row, tool in enumerate(self._tools)}
        self._relevant_rows = [{rows_by_name[name] for name in query["relevant"]} for query in queries]
        self._embed_tools = lru_cache(2)(self._embed_tools)

    def _embed_tools(self, name_vector):
        weights = replace(DEFAULT_WEIGHTS, name_vector=name_vector)
        entries = build_indexed_tools(self._tools, range(len(self._tools)), EMBEDDER, weights)
        return [replace(entry, examples=self._examples_by_name[entry.tool.name]) for entry in entries]

    def iterate_scores(self, weights, query_count=None):
        index = ToolIndex(weights).with_changes(self._embed_tools(weights.name_vector))
        allowed_mask = index.build_allowed_mask(None)
        for turns in self._turns[:query_count]:
            yield rank_tools(MessageScorer(index, encode_cached_query, allowed_mask, K), turns, self._co_usage).scores

    def measure_completeness(self, weights, query_count=None):
        """Return complete@5, in percent."""
        pairs = zip(self.iterate_scores(weights, query_count), self._relevant_rows, strict=False)
        return 100 * fmean(relevant <= set(select_top_k(scores, K).tolist()) for scores, relevant in pairs)

    def linearize(self, query_count, weight_names):
        """Return the margins of each relevant tool's competitors, their gradients, and the tool's free positions.

        A margin is log(competitor's score / relevant tool's score). A relevant tool is among the first K if fewer
        competitors are ahead of it than it has free positions.
        """
        comparisons = []
        for scores, relevant in zip(
            self.iterate_scores(DEFAULT_WEIGHTS, query_count), self._relevant_rows, strict=False
        ):
            best_rows = select_top_k(scores, COMPETITOR_COUNT + len(relevant)).tolist()
            comparisons.append((list(relevant), [row for row in best_rows if row not in relevant][:COMPETITOR_COUNT]))

        def compute_margins(weights):
            margins = []
            for scores, (relevant, others) in zip(self.iterate_scores(weights, query_count), comparisons, strict=True):
                margins.extend(np.log(scores[others] + MIN_SCORE) - np.log(scores[relevant] + MIN_SCORE)[:, None])
            return np.array(margins)

        margins = compute_margins(DEFAULT_WEIGHTS)
        steps = np.eye(len(WEIGHT_NAMES)) * LOG_STEP
        changed_margins = [
            compute_margins(scale_weights(step)) if name in weight_names else margins
            for name, step in zip(WEIGHT_NAMES, steps, strict=True)
        ]
        differences = np.stack(changed_margins, axis=-1) - margins[..., None]
        free_positions = [max(K + 1 - len(relevant), 1) for relevant, _ in comparisons for _ in relevant]
        # A tool that enters or leaves the candidates jumps, which says nothing about the slope.
        return margins, np.where(abs(differences) < 3, differences, 0) / LOG_STEP, np.array(free_positions)


def scale_weights(log_factors):
    values = np.array(list(asdict(DEFAULT_WEIGHTS).values())) * np.exp(log_factors)
    return RankingWeights(*(float(f"{value:.3g}") for value in values))


def fit_weights(linear_models):
    """Minimize the mean of rank / (rank + free positions) by gradient descent. Every data set counts equally."""
    log_factors = np.zeros(len(WEIGHT_NAMES))
    for _ in range(ITERATION_COUNT):
        gradient = 2 * PENALTY * log_factors
        for margins, margin_gradients, free_positions in linear_models:
            is_ahead = (1 + np.tanh((margins + margin_gradients @ log_factors) / (2 * RANK_TEMPERATURE))) / 2
            loss_slopes = free_positions / (is_ahead.sum(axis=1) + free_positions) ** 2
            margin_slopes = loss_slopes[:, None] * is_ahead * (1 - is_ahead) / RANK_TEMPERATURE
            gradient += np.tensordot(margin_slopes, margin_gradients) / (len(margins) * len(linear_models))
        log_factors -= LEARNING_RATE * gradient
    return scale_weights(log_factors)


def print_row(label, values):
    print(f"| {label} | {' | '.join(f'{value:.1f}' for value in (*values, fmean(values)))} |", flush=True)


def print_ablations(datasets, weights_per_dataset, weight_names, query_count):
    def measure_datasets(**changes):
        pairs = zip(datasets, weights_per_dataset, strict=True)
        return np.array([dataset.measure_completeness(replace(own, **changes), query_count) for dataset, own in pairs])

    baselines = measure_datasets()
    for name in weight_names:
        print_row(f"without {name}", measure_datasets(**{name: ABLATED_WEIGHT}) - baselines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--queries", type=int, default=250, help="queries per set to fit or ablate on")
    parser.add_argument("--ablate", action="store_true", help="report the change when each weight is set to almost 0")
    options = parser.parse_args()
    directories = [path.parent for path in sorted(options.data.glob("tools/*/queries.jsonl.gz"))]
    if len(directories) < 2:
        parser.error(f"{options.data} needs at least two tools/NAME/queries.jsonl.gz")
    datasets = [Dataset(directory) for directory in directories]
    learned_datasets = [Dataset(directory, learns=True) for directory in directories]
    groups = {"": (datasets, OTHER_WEIGHT_NAMES), ", after learning": (learned_datasets, EXAMPLE_WEIGHT_NAMES)}

    models = [
        (dataset.name, dataset.linearize(options.queries, weight_names))
        for group, weight_names in groups.values()
        for dataset in group
    ]
    left_out_weights = [fit_weights([model for name, model in models if name != path.name]) for path in directories]
    fitted_weights = fit_weights([model for _, model in models])
    print(f"{fitted_weights}\n")
    print(f"| complete@{K} | {' | '.join(dataset.name for dataset in datasets)} | mean |")
    print("|---" * (len(datasets) + 2) + "|")
    for suffix, (group, _) in groups.items():
        print_row(f"current weights{suffix}", [dataset.measure_completeness(DEFAULT_WEIGHTS) for dataset in group])
        print_row(
            f"fitted on the other sets{suffix}",
            list(map(Dataset.measure_completeness, group, left_out_weights, strict=True)),
        )
        print_row(f"fitted on all sets{suffix}", [dataset.measure_completeness(fitted_weights) for dataset in group])
    if options.ablate:
        for group, weight_names in groups.values():
            print_ablations(group, left_out_weights, weight_names, options.queries)


if __name__ == "__main__":
    main()
