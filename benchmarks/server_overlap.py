"""The share of a local index's exact top 10 that a search in PostgreSQL, or in Chroma's server, also returns.

    python -m benchmarks.server_overlap DATA [SET ...] [--indexes DIRECTORY]

Each set of DATA/retrieval/ is embedded with the default model, and copied to servers that this command starts. The
times are medians, and exclude embedding the query.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, cycle
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.timing import format_duration, load_queries, read_lines
from rag_tools import Document, KnowledgeBase
from rag_tools.knowledge.retrieval.chunk_ranking import embed_query, share_query_vectors
from tests.support.chroma_server import ChromaServer
from tests.support.postgres_server import PostgresServer

QUERY_COUNT = 100
RESULT_COUNT = 10
_QUERIES_PER_ROUND = 20


class Measurement(NamedTuple):
    median_seconds: float
    overlap: float


def compare_searches(
    searches: Mapping[str, Callable], queries: Sequence[str], filters: Sequence[dict | None] = (None,)
) -> dict[str, Measurement]:
    """Measure functions of a query, `k` and a filter. Overlap is with the first of them.

    The queries cycle through `filters`, and the last one is only the warm-up. The functions take turns, so that
    variation in machine load affects all of them.
    """
    seconds, results = {name: [] for name in searches}, {name: [] for name in searches}
    *requests, (warm_up_query, warm_up_filter) = zip(queries, cycle(filters))
    for search in searches.values():
        search(warm_up_query, RESULT_COUNT, warm_up_filter)
    for batch in batched(requests, _QUERIES_PER_ROUND):
        for name, search in searches.items():
            for query, where in batch:
                start_time = time.perf_counter()
                passages = search(query, RESULT_COUNT, where)
                seconds[name].append(time.perf_counter() - start_time)
                results[name].append({(getattr(passage, "source", None), passage.text) for passage in passages})
    exact_results = next(iter(results.values()))
    return {
        name: Measurement(
            statistics.median(seconds[name]),
            statistics.mean(len(a & b) / len(a) for a, b in zip(exact_results, results[name], strict=True)),
        )
        for name in searches
    }


def measure_set(directory: Path, index_directory: Path, postgres: PostgresServer, chroma: ChromaServer) -> str:
    documents = [Document(item["id"], item["text"], item["title"]) for item in read_lines(directory / "docs.jsonl.gz")]
    queries, collection_name = load_queries(directory)[: QUERY_COUNT + 1], directory.name
    open_server_kb = partial(KnowledgeBase, collection=collection_name, search_mode="server")
    with KnowledgeBase(index_directory) as local_kb, share_query_vectors({}):
        local_kb.add(documents)
        for query in queries:
            embed_query(local_kb.embedder, query)
        for server in (postgres, chroma):
            local_kb.copy_to(server.url, collection=collection_name)
        postgres.execute("VACUUM ANALYZE")  # Autovacuum would do this within a minute.
        with open_server_kb(postgres.url) as postgres_kb, open_server_kb(chroma.url) as chroma_kb:
            searches = {"local": local_kb.search, "PostgreSQL": postgres_kb.search, "Chroma": chroma_kb.search}
            measurements = compare_searches(searches, queries).values()
        chunk_count = sum(document.chunk_count for document in local_kb.list_documents())
    cells = [f"{overlap:.1%}, {format_duration(seconds)}" for seconds, overlap in measurements]
    return f"| {directory.name} | {chunk_count:,} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--indexes", type=Path, help="keep the local indexes here, so that a later run embeds nothing")
    options = parser.parse_args()
    names = options.sets or sorted(path.name for path in (options.data / "retrieval").iterdir() if path.is_dir())
    print("| set | chunks | local | PostgreSQL | Chroma |\n|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as directory, PostgresServer() as postgres:
            index_directory = (options.indexes or Path(directory)) / name
            with ChromaServer(Path(directory) / "chroma") as chroma:
                print(measure_set(options.data / "retrieval" / name, index_directory, postgres, chroma), flush=True)


if __name__ == "__main__":
    main()
