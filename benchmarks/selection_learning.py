"""Replays a stream of requests, and counts the tools that are missed with and without learning from finished turns.

    python -m benchmarks.selection_learning DATA [--plot docs/selection-learning.png]

DATA contains tools/NAME/{tools,queries}.jsonl.gz. Each request is ranked before it is learned. A miss is a needed tool
outside the five best. The agent is assumed to recover every miss, so each turn teaches its labeled tools.
"""

import argparse
import random
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.speed.timing import read_lines
from rag_tools import SelectionPolicy, ToolSelector
from rag_tools.evaluation.tool_selection import build_messages

DATASET_NAMES = ("bfcl-chat", "toole")
K = 5
SEED = 0
USE_COUNT_RANGES = {"0": range(1), "1 to 4": range(1, 5), "5 to 9": range(5, 10), "10 to 14": range(10, 15)}


class ToolUse(NamedTuple):
    """One needed tool of one request."""

    turn_number: int
    earlier_use_count: int
    is_missed_without_learning: bool
    is_missed_with_learning: bool


def group_conversations(queries):
    """Return the queries by conversation. A query without a history starts a new one."""
    conversations = []
    for query in queries:
        if not query.get("history"):
            conversations.append([])
        conversations[-1].append(query)
    return conversations


def replay_dataset(directory):
    paths = [directory / "queries.jsonl.gz", *directory.glob("usage.jsonl.gz")]
    conversations = group_conversations(query for path in paths for query in read_lines(path))
    random.Random(SEED).shuffle(conversations)
    definitions = read_lines(directory / "tools.jsonl.gz")
    static_selector, policy = ToolSelector(definitions, k=K), SelectionPolicy(ToolSelector(definitions, k=K))
    uses, use_counts, turn_number = [], Counter(), 0
    for conversation in conversations:
        state = None
        for query in conversation:
            messages = build_messages(query["query"], query.get("history", ()))
            state = policy.offer(messages, state).state
            static_names, learned_names = (
                selector.select(messages).ranked for selector in (static_selector, policy.selector)
            )
            turn_number += 1
            uses += [
                ToolUse(turn_number, use_counts[name], name not in static_names, name not in learned_names)
                for name in query["relevant"]
            ]
            use_counts.update(query["relevant"])
            policy.learn_from_turn(messages, state, query["relevant"])
            policy.selector.wait_for_learning()
    return uses


def compute_miss_percentages(uses):
    without_learning = fmean(use.is_missed_without_learning for use in uses)
    return 100 * without_learning, 100 * fmean(use.is_missed_with_learning for use in uses)


def print_table(uses_by_dataset):
    print("| set | earlier uses of the tool | needed tools | missed without learning | missed with learning |")
    print("|---|---|---|---|---|")
    for name, uses in uses_by_dataset.items():
        for label, use_counts in {**USE_COUNT_RANGES, "all": range(len(uses))}.items():
            if subset := [use for use in uses if use.earlier_use_count in use_counts]:
                print(
                    "| {} | {} | {:,} | {:.1f}% | {:.1f}% |".format(
                        name, label, len(subset), *compute_miss_percentages(subset)
                    )
                )


def plot_misses(uses_by_dataset, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(uses_by_dataset), 3.2), layout="constrained")
    panels = figure.subplots(1, len(uses_by_dataset), squeeze=False)[0]
    for panel, (name, uses) in zip(panels, uses_by_dataset.items(), strict=True):
        window_size = len(uses) // 5
        ends = range(window_size, len(uses) + 1, max(window_size // 20, 1))
        without_learning, with_learning = zip(
            *(compute_miss_percentages(uses[end - window_size : end]) for end in ends), strict=True
        )
        turn_numbers = [uses[end - 1].turn_number for end in ends]
        panel.plot(turn_numbers, without_learning, "--", label="without learning")
        panel.plot(turn_numbers, with_learning, label="learn=True")
        panel.set(title=name, xlabel="turns", ylabel=f"missed, % of the last {window_size} tools", ylim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=DATASET_NAMES)
    parser.add_argument("--plot", type=Path, help="where to save misses against turns; needs matplotlib")
    options = parser.parse_args()
    uses_by_dataset = {name: replay_dataset(options.data / "tools" / name) for name in options.sets}
    print_table(uses_by_dataset)
    if options.plot:
        plot_misses(uses_by_dataset, options.plot)


if __name__ == "__main__":
    main()
