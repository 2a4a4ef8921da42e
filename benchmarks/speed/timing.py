"""How the speed benchmarks measure and report. Each area's module has `run(data: Path) -> Iterator[Row]`."""

import gc
import gzip
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """One benchmark, with times in seconds. `peers` and `peers_on_our_embedder` map a peer's name to its time."""

    work: str
    ours: float
    peers: Mapping[str, float] = field(default_factory=dict)
    peers_on_our_embedder: Mapping[str, float] = field(default_factory=dict)
    target: str = ""
    note: str = ""


def run_area(area: str, data: Path) -> list[Row]:
    return list(import_module(f"benchmarks.speed.{area}").run(data))


def read_lines(path: Path) -> list[Any]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_queries(directory: Path) -> list[str]:
    """Return a data set's distinct queries in a seeded random order, since a set may be sorted by length."""
    texts = list(dict.fromkeys(line["query"] for line in read_lines(directory / "queries.jsonl.gz")))
    random.Random(0).shuffle(texts)
    return texts


def measure_duration(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure_median_latencies(
    implementations: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], rounds: int = 5
) -> dict[str, float]:
    """Return each implementation's median latency per input. `inputs[0]` is the warm-up, and no input is repeated.

    Implementations are interleaved over `rounds`, so that variation in machine load affects all of them.
    """
    times: dict[str, list[float]] = {name: [] for name in implementations}
    for work in implementations.values():
        work(inputs[0])
    for batch in _split_rounds(inputs, rounds):
        for name, work in implementations.items():
            for item in batch:
                start = time.perf_counter()
                work(item)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


async def ameasure_median_latencies(
    implementations: Mapping[str, Callable[[Any], Awaitable[object]]], inputs: Sequence[Any], rounds: int = 5
) -> dict[str, float]:
    """Async version of `measure_median_latencies`."""
    times: dict[str, list[float]] = {name: [] for name in implementations}
    for work in implementations.values():
        await work(inputs[0])
    for batch in _split_rounds(inputs, rounds):
        for name, work in implementations.items():
            for item in batch:
                start = time.perf_counter()
                await work(item)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _split_rounds(inputs: Sequence[Any], rounds: int) -> Iterable[Sequence[Any]]:
    for first in range(1, rounds + 1):
        gc.collect()
        yield inputs[first::rounds]


def measure_process_duration(*arguments: str, repeats: int = 5) -> float:
    """Return the median wall time of a new Python process that runs with `arguments`."""
    command = [sys.executable, *arguments]
    return statistics.median(
        measure_duration(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(repeats)
    )


def measure_time_to_first_line(*arguments: str, repeats: int = 5) -> float:
    """Return the median time from the start of a new Python process to its first line of output."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            times.append(time.perf_counter() - start)
            process.communicate()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return statistics.median(times)


def build_row(work: str, times: Mapping[str, float], target: str = "", note: str = "") -> Row:
    """Build a Row from `times`, whose keys are "ours", "<peer>" and, for a peer with our embedder, "<peer> on ours"."""
    suffix = " on ours"
    peers = {name: seconds for name, seconds in times.items() if name != "ours" and not name.endswith(suffix)}
    peers_on_our_embedder = {
        name.removesuffix(suffix): seconds for name, seconds in times.items() if name.endswith(suffix)
    }
    return Row(work, times["ours"], peers, peers_on_our_embedder, target, note)


def format_duration(seconds: float) -> str:
    value, unit = next(
        ((seconds * scale, unit) for scale, unit in ((1, "s"), (1e3, "ms")) if seconds * scale >= 1),
        (seconds * 1e6, "µs"),
    )
    return f"{value:.1f} {unit}" if value < 100 else f"{value:.0f} {unit}"
