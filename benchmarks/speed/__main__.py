"""Times rag-tools beside its peers: python -m benchmarks.speed DATA [AREA ...]"""

import argparse
import compileall
import multiprocessing
import os
import platform
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.speed.timing import Row, format_duration, run_area

AREAS = (
    "calls",
    "selection",
    "langchain",
    "llamaindex",
    "agent",
    "retrieval",
    "indexing",
    "sync",
    "readers",
    "scale",
    "postgres",
    "documents",
    "command_line",
)


def format_best_peer(peers_per_run: Sequence[Mapping[str, float]], our_times: Sequence[float]) -> str:
    """Return the median and the lowest ratio. Each run's ratio is to the fastest peer of that run."""
    if not peers_per_run[0]:
        return ""
    ratios = [min(peers.values()) / ours for peers, ours in zip(peers_per_run, our_times, strict=True)]
    seconds, name = min((median(peers[name] for peers in peers_per_run), name) for name in peers_per_run[0])
    return f"**{median(ratios):.1f}x** (lowest {min(ratios):.1f}x): {format_duration(seconds)}, {name}"


def format_rows(rows: Sequence[Row]) -> str:
    """Combine the runs of one benchmark."""
    our_times, last_row = [row.ours for row in rows], rows[-1]
    cells = [
        last_row.work,
        format_duration(median(our_times)),
        format_best_peer([row.peers for row in rows], our_times),
        format_best_peer([row.peers_on_our_embedder for row in rows], our_times),
        last_row.target,
        last_row.note,
    ]
    return f"| {' | '.join(cells)} |"


def print_report(area: str, data: Path, run_count: int) -> None:
    runs = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RAG_TOOLS_CACHE"] = cache
        for run_number in range(1, run_count + 1):
            print(f"{area}: run {run_number} of {run_count}", file=sys.stderr)
            # A process for each run, so that its memory, caches and threads do not affect the next.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs.append(pool.submit(run_area, area, data).result())
    print(f"\n### {area.replace('_', ' ')}\n")
    print("| work | ours | best peer | best peer on our embedder | target | note |\n|---|---|---|---|---|---|")
    print(*map(format_rows, zip(*runs, strict=True)), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds tools/, retrieval/ and files/")
    parser.add_argument("areas", nargs="*", metavar="area", help=f"any of {', '.join(AREAS)}; all by default")
    parser.add_argument("--runs", type=int, default=3, help="how often to run each area (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    # pip compiles the peers as it installs them, but not an editable install.
    for package in ("rag_tools", "integrations"):
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    for area in options.areas or AREAS:
        print_report(area, options.data, options.runs)


if __name__ == "__main__":
    main()
