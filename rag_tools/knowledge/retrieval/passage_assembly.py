"""Turns the chunks that a search found into whole passages: neighbours are merged, and cut blocks completed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from rag_tools.documents.document import Chunk, join_chunks
from rag_tools.knowledge.retrieval.hybrid_retriever import HybridRetriever
from rag_tools.knowledge.stores.chunk_ids import parse_chunk_id
from rag_tools.knowledge.stores.protocol import ChunkId
from rag_tools.tools.citations.formatting import PASSAGE_SEPARATOR, escape_headers, format_header
from rag_tools.tools.passage import Passage

type _JoinTest = Callable[[Chunk, Chunk], bool]

_MAX_FETCH_RADIUS = 12
# A longer block or section is not completed, so that one hit cannot displace all the others.
_MAX_COMPLETED_BUDGET_FRACTION = 0.6
# For a line range that grows when chunks are merged.
_HEADER_RESERVE_CHARACTERS = 8


def _is_same_section(first: Chunk, second: Chunk) -> bool:
    return first.page == second.page and first.heading == second.heading


def _is_same_block(first: Chunk, second: Chunk) -> bool:
    return second.continues_block and _is_same_section(first, second)


def _is_same_multiline_block(first: Chunk, second: Chunk) -> bool:
    """Code, lists and tables are cut between lines. A part of one is less useful than some sentences of a paragraph."""
    return "\n" in second.separator and _is_same_block(first, second)


# The budget goes to the hit of rank n (from 1) at priority n, and to its completions at these multiples of n.
_COMPLETION_STEPS: list[tuple[float, _JoinTest]] = [
    (1.5, _is_same_multiline_block),
    (3.5, _is_same_section),
    (10, _is_same_block),
]


def assemble_passages(hits: Sequence[Passage], retriever: HybridRetriever, budget: int) -> list[Passage]:
    """Return passages for `hits`, best first, each with its text in document order.

    A passage never leaves its section, so it passes every filter that its hit passes. Only the last passage can exceed
    `budget`, and the caller truncates it.
    """
    if not hits:
        return []
    max_length = int(budget * _MAX_COMPLETED_BUDGET_FRACTION)
    radius = min(max_length // max(len(hit.text) for hit in hits) + 2, _MAX_FETCH_RADIUS)
    hit_ids = [parse_chunk_id(hit.chunk_id) for hit in hits]
    window = {
        (version, neighbour)
        for version, index in hit_ids
        for neighbour in range(max(index - radius, 0), index + radius + 1)
    }
    selection = _Selection(hits, hit_ids, retriever.fetch_chunks(window), window)
    steps = [
        ((rank + 1) * factor, rank, is_joined)
        for rank in range(len(hits))
        for factor, is_joined in [(1, None), *_COMPLETION_STEPS]
    ]
    overflow_rank = len(hits)
    for _, rank, is_joined in sorted(steps, key=lambda step: step[:2]):
        if rank >= overflow_rank:
            continue
        if is_joined is not None:
            selection.complete_hit(rank, is_joined, max_length, budget)
        elif not selection.add_hit(rank, budget):
            overflow_rank = rank
    return [*selection.build_passages(), *hits[overflow_rank : overflow_rank + 1]]


class _Selection:
    """The chunks to show, as ranges of one section each."""

    def __init__(
        self,
        hits: Sequence[Passage],
        hit_ids: Sequence[ChunkId],
        chunks: Mapping[ChunkId, Chunk],
        window: Collection[ChunkId],
    ) -> None:
        self._hits, self._window = hits, window
        self._hit_ids, self._chunks = list(hit_ids), dict(chunks)
        for rank, (hit, hit_id) in enumerate(zip(hits, hit_ids, strict=True)):
            if hit_id not in chunks or chunks[hit_id].text != hit.text:
                # The document has been replaced, or deduplication has shortened the hit, so it has no neighbours.
                self._hit_ids[rank] = (f"detached {rank}", 0)
                self._chunks[self._hit_ids[rank]] = Chunk(hit.text, start_line=hit.start_line, end_line=hit.end_line)
        self._header_lengths = [
            len(format_header(len(hits), hit)) + 1 + len(PASSAGE_SEPARATOR) + _HEADER_RESERVE_CHARACTERS for hit in hits
        ]
        self._ranks: dict[ChunkId, int] = {}
        self._lengths: dict[ChunkId, int] = {}

    def add_hit(self, rank: int, budget: int) -> bool:
        """Select the hit's chunk, and return whether it fits."""
        return self._select_chunks([self._hit_ids[rank]], rank, budget)

    def complete_hit(self, rank: int, is_joined: _JoinTest, max_length: int, budget: int) -> None:
        """Select the whole run of joined chunks around the hit, if it fits."""
        version, first = version, last = self._hit_ids[rank]
        while self._are_joined(version, first - 1, is_joined):
            first -= 1
        while self._are_joined(version, last, is_joined):
            last += 1
        is_whole = (first == 0 or (version, first - 1) in self._window) and (version, last + 1) in self._window
        ids = [(version, index) for index in range(first, last + 1)]
        if first < last and is_whole and sum(map(self._measure_chunk, ids)) <= max_length:
            self._select_chunks(ids, rank, budget)

    def build_passages(self) -> list[Passage]:
        """Return one passage for each run of selected chunks, in the order of their best hits."""
        passages = []
        for rank, ids in sorted(self._find_runs(self._ranks)):
            hit, chunks = self._hits[rank], [self._chunks[chunk_id] for chunk_id in ids]
            if len(chunks) > 1:
                merged_hits = [other for other, hit_id in zip(self._hits, self._hit_ids, strict=True) if hit_id in ids]
                also_in = "; ".join(dict.fromkeys(other.also_in for other in merged_hits if other.also_in))
                hit = replace(
                    hit,
                    text=join_chunks(chunks),
                    start_line=chunks[0].start_line,
                    end_line=chunks[-1].end_line,
                    also_in=also_in and f"{also_in}, in part",
                )
            passages.append(hit)
        return passages

    def _select_chunks(self, ids: list[ChunkId], rank: int, budget: int) -> bool:
        ranks = dict.fromkeys(ids, rank) | self._ranks
        length = sum(map(self._measure_chunk, ranks))
        length += sum(self._header_lengths[best_rank] for best_rank, _ in self._find_runs(ranks))
        if length <= budget:
            self._ranks = ranks
        return length <= budget

    def _find_runs(self, ranks: Mapping[ChunkId, int]) -> Iterator[tuple[int, list[ChunkId]]]:
        """Yield the best rank and the ids of each run of consecutive chunks of one section."""
        run: list[ChunkId] = []
        for version, index in sorted(ranks):
            run.append((version, index))
            if (version, index + 1) not in ranks or not self._are_joined(version, index, _is_same_section):
                yield min(map(ranks.__getitem__, run)), run
                run = []

    def _are_joined(self, version: str, index: int, is_joined: _JoinTest) -> bool:
        """Return whether the chunk at `index` and the next one both exist and pass `is_joined`."""
        first, second = self._chunks.get((version, index)), self._chunks.get((version, index + 1))
        return first is not None and second is not None and is_joined(first, second)

    def _measure_chunk(self, chunk_id: ChunkId) -> int:
        if chunk_id not in self._lengths:
            chunk = self._chunks[chunk_id]
            self._lengths[chunk_id] = len(escape_headers(chunk.text)) + (len(chunk.separator) or 2)
        return self._lengths[chunk_id]
