"""The interface of a store that searches by itself: it finds candidates, which the shared formula then scores."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from rag_tools.documents.citations import build_folder_labels
from rag_tools.documents.document import Chunk
from rag_tools.embeddings.embedder import Vectors
from rag_tools.knowledge.stores.protocol import ChunkId, DocumentRecord, Store
from rag_tools.search.bm25 import CorpusStatistics, TermCounts
from rag_tools.search.scoring import Scores

type SearchMode = Literal["memory", "server"]
"""Whether a search ranks a copy of the whole namespace in this process, or candidates from the server."""

COSINE_SAMPLE_SIZE = 1000
"""The number of chunks from which the mean and the spread of a query's cosines are estimated."""


@dataclass(frozen=True, slots=True)
class CandidateQuery:
    """One search.

    Attributes:
        text: The query.
        vector: Its unit vector, or None if the embedder failed.
        where: The filter that every candidate must pass, or None.
        limit: The number of candidates to find by vector, and again by keywords.
        needs_cosine_sample: Whether `Candidates.cosine_sample` is used.
    """

    text: str
    vector: Vectors | None
    where: Mapping[str, Any] | None
    limit: int
    needs_cosine_sample: bool


@dataclass(frozen=True, slots=True)
class Candidates:
    """The chunks that may be the best for a query, and the statistics of their namespace. By default there are none.

    Attributes:
        ids: The distinct chunks.
        cosines: The cosine of each with the query's vector, or 0 without one.
        term_counts: The terms of each.
        statistics: Those of the whole namespace, for at least the terms of the query. The filter does not affect them.
        cosine_sample: The cosines of up to `COSINE_SAMPLE_SIZE` arbitrary chunks of the namespace.
        matching_chunk_count: The number of chunks that pass the filter. Above 1,000, a lower bound is enough.
        directory_labels: The result of `build_directory_labels` for the namespace.
    """

    ids: Sequence[ChunkId] = ()
    cosines: Scores = field(default_factory=lambda: np.empty(0, np.float32))
    term_counts: Sequence[TermCounts] = ()
    statistics: CorpusStatistics = field(default_factory=lambda: CorpusStatistics(0, 0.0, {}))
    cosine_sample: Scores = field(default_factory=lambda: np.empty(0, np.float32))
    matching_chunk_count: int = 0
    directory_labels: Mapping[str, str] = field(default_factory=dict)


@runtime_checkable
class SearchingStore(Store, Protocol):
    """A store that can be searched without a copy of its chunks in this process.

    Attributes:
        default_search_mode: The mode if `KnowledgeBase` is given no `search_mode`.
    """

    default_search_mode: SearchMode = "server"

    @abstractmethod
    def find_candidates(self, query: CandidateQuery) -> Candidates:
        """Return the chunks nearest to the query's vector, and those that best match its rarest terms."""

    @abstractmethod
    def fetch_hits(self, ids: Collection[ChunkId]) -> dict[ChunkId, tuple[DocumentRecord, Chunk]]:
        """Return chunks with the records of their documents. Those of a replaced version may be omitted."""

    @abstractmethod
    def iterate_matching_records(self, where: Mapping[str, Any]) -> Iterator[DocumentRecord]:
        """Yield, in the order of `iterate_records`, the records of which any chunk passes `where`."""


def build_directory_labels(records: Sequence[DocumentRecord]) -> dict[str, str]:
    """Return the citation label of each synced directory, or nothing if sources alone identify all `records`."""
    directory_names = {record.directory_name for record in records if record.directory_name is not None}
    if len(directory_names) == 1:
        added_sources = {record.cited_source for record in records if record.directory_name is None}
        if not any(record.directory_name is not None and record.source in added_sources for record in records):
            return {}
    return build_folder_labels(directory_names)
