"""An immutable index of tools, with lookup by name, dense scores and BM25 scores."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rag_tools.embeddings.embedder import Vectors, l2_normalize
from rag_tools.errors import ToolDefinitionError, UsageError
from rag_tools.search.bm25 import BM25Index
from rag_tools.search.scoring import Scores, compute_dot_products
from rag_tools.search.terms import hash_terms
from rag_tools.selection.permission import Allow, parse_allowed_names, validate_predicate_result
from rag_tools.selection.ranking.indexed_tool import IndexedTool
from rag_tools.selection.ranking.weights import DEFAULT_WEIGHTS, RankingWeights
from rag_tools.tools.formats import legal_name
from rag_tools.tools.tool import Tool

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

# The RMS distance of tool vectors from their centroid under the default model, for which the weights were tuned.
_REFERENCE_SPREAD = 0.92
_MIN_SPREAD = 0.25
_MIN_DENOMINATOR = 1e-3

# Matches `get_user`, `files.read` and `getUser`. A plain word such as "search" is not a reference to a tool.
_IDENTIFIER_PATTERN = re.compile(r"(?a)\b(?=[^\W_]+(?:[_.-]\w|(?<=[a-z])[A-Z]))\w+(?:[.-]\w+)*")


class ToolIndex:
    """The indexed tools. `with_changes` returns a new index, so readers need no lock.

    Attributes:
        weights: The weights with which the tools are indexed and ranked.
        entries: The indexed tools, by row.
        vectors: Their unit-length embeddings, with shape (tools, dimensions).
        length_priors: Their `length_prior` values.
        supplier_cache: A memo for `prerequisites`.
        distribution_cache: A memo for `message_scores`. These two are the only mutable state.
    """

    def __init__(self, weights: RankingWeights = DEFAULT_WEIGHTS) -> None:
        self.weights = weights
        self.entries: list[IndexedTool] = []
        self.vectors: Vectors = np.empty((0, 0), np.float32)
        self.length_priors: Scores = np.empty(0, np.float32)
        self.supplier_cache: dict[tuple[int, bool], dict[int, float]] = {}
        self.distribution_cache: dict[Hashable, Any] = {}
        self._names_by_alias: dict[str, str] = {}
        self._rows_by_name: dict[str, int] = {}
        self._example_confidences: Scores = np.empty(0, np.float32)
        self._bm25 = BM25Index(bigram_weight=weights.bigram)

    @classmethod
    def from_arrays(cls, tools: Sequence[Tool], arrays: Mapping[str, NDArray[Any]]) -> ToolIndex:
        """Restore an index from `to_arrays`. It must have had `tools` in this order, default weights, no examples."""
        index = cls()
        index.vectors, index.length_priors = arrays["vectors"], arrays["length_priors"]
        index.entries = list(map(IndexedTool, tools, range(len(tools)), index.vectors, strict=True))
        index._names_by_alias = {alias: tool.name for tool in tools for alias in _get_aliases(tool.name)}
        index._rows_by_name = {tool.name: row for row, tool in enumerate(tools)}
        index._example_confidences = np.zeros(len(tools), np.float32)
        index._bm25 = BM25Index.from_arrays(arrays)
        index._calibrate_scores()
        return index

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that `from_arrays` needs."""
        return {"vectors": self.vectors, "length_priors": self.length_priors, **self._bm25.to_arrays()}

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def retrieval_tools(self) -> list[Tool]:
        return [entry.tool for entry in self.entries if entry.tool.is_retrieval]

    def find_row(self, name: str) -> int | None:
        """Return the row of the tool with this name or alias, or None."""
        return self._rows_by_name.get(self._names_by_alias.get(name, name))

    def find_rows(self, names: Iterable[str]) -> list[int]:
        """Return the rows for `names`, skipping unknown names."""
        return [row for row in map(self.find_row, names) if row is not None]

    def find_mentioned_rows(self, text: str) -> list[int]:
        """Return the rows of the tools whose names occur in `text` as identifiers."""
        return self.find_rows(_IDENTIFIER_PATTERN.findall(text))

    def get_entry(self, name: str, caller_name: str) -> IndexedTool:
        """Return the entry with this name or alias, or raise a UsageError whose message starts with `caller_name`."""
        if not isinstance(name, str):
            raise UsageError(f"{caller_name} takes tool names, not {name!r:.80}.")
        if (row := self.find_row(name)) is None:
            similar_names = get_close_matches(name, self._rows_by_name)
            advice = f"Did you mean {' or '.join(similar_names)}?" if similar_names else "Add it to the selector first."
            raise UsageError(f'{caller_name}: there is no tool "{name}". {advice}')
        return self.entries[row]

    def build_allowed_mask(self, allow: Allow) -> Mask:
        """Return, for each row, whether `allow` permits the tool."""
        if allow is None:
            return np.ones(len(self), bool)
        if callable(allow):
            results = (validate_predicate_result(allow(entry.tool)) for entry in self.entries)
            return np.fromiter(results, bool, len(self))
        mask = np.zeros(len(self), bool)
        mask[self.find_rows(parse_allowed_names(allow))] = True
        return mask

    def compute_dense_scores(self, query_vectors: Vectors, rows: Rows | slice = slice(None)) -> Scores:
        """Return each query vector's similarity to each centered tool vector, with shape (queries, rows).

        The score is `query · (tool - centroid)`, scaled as `_calibrate_scores` describes.
        """
        cosines = compute_dot_products(query_vectors, self.vectors[rows])
        scores: Scores = np.subtract(cosines, (query_vectors @ self._centroid)[:, None], order="C")
        scores *= self._dense_scales[rows]
        return scores

    def compute_bm25_scores(self, texts: Sequence[str]) -> Scores:
        """Return BM25 scores with shape (texts, tools), normalized for catalog size and for text length."""
        scores = self._bm25.compute_score_matrix(texts)
        scores *= self._bm25_scales
        unique_term_counts = [max(len(set(hash_terms(text).tolist())), 1) for text in texts]
        scores /= np.array([[count**0.5] for count in unique_term_counts], np.float32)
        return scores

    def compute_example_scores(self, query_vector: Vectors, rows: Rows) -> Scores:
        """Return a signed nearest-neighbor score from each tool's examples, or 0 for a tool that has none."""
        scores = np.zeros(len(rows), np.float32)
        example_confidences = self._example_confidences[rows]
        if not (has_examples := example_confidences > 0).any():
            return scores
        entries = [self.entries[row] for row in rows[has_examples].tolist()]
        nearest_cosines = np.array([(entry.example_vectors @ query_vector).max() for entry in entries])
        # Rescale, so that the query's mean cosine with all tools maps to 0 and an identical example to 1.
        baseline = float(query_vector @ self._centroid)
        similarities = (nearest_cosines - baseline) / max(1 - baseline, _MIN_DENOMINATOR)
        # A tool with diverse examples is far from their centroid even for a relevant query. This term is
        # positive if the tool's examples are less alike than the average tool's.
        relative_diversities = [
            0 if entry.mean_pairwise_cosine is None else self._mean_example_cosine - entry.mean_pairwise_cosine
            for entry in entries
        ]
        margins = np.maximum(similarities, 0) - self.weights.neutral_example_similarity
        confidences = example_confidences[has_examples]
        scores[has_examples] = confidences * (margins + confidences * relative_diversities)
        return scores

    def with_changes(self, upserted: Sequence[IndexedTool] = (), removed_names: Collection[str] = ()) -> ToolIndex:
        """Return an index without `removed_names`, in which `upserted` replaces the entries with the same names.

        The remaining entries keep their order, and `upserted` follows them.
        """
        if not upserted and not removed_names:
            return self
        stale_names = {*removed_names, *(entry.tool.name for entry in upserted)} & self._rows_by_name.keys()
        stale_rows = sorted(self._rows_by_name[name] for name in stale_names)
        index = ToolIndex(self.weights)
        index._copy_entries(self, stale_rows)
        index._append_entries(upserted)
        if not index.entries:
            return index

        def update_values(values: Scores, new_values: list[float]) -> Scores:
            return np.append(np.delete(values, stale_rows), np.array(new_values, np.float32))

        kept_vectors = np.delete(self.vectors, stale_rows, axis=0) if stale_rows else self.vectors
        new_vectors = (
            [l2_normalize(np.array([entry.compute_vector(self.weights) for entry in upserted]))] if upserted else []
        )
        index.vectors = np.concatenate([kept_vectors, *new_vectors] if len(kept_vectors) else new_vectors)
        index.length_priors = update_values(self.length_priors, [entry.length_prior for entry in upserted])
        index._example_confidences = update_values(
            self._example_confidences, [entry.example_confidence for entry in upserted]
        )
        kept_bm25 = self._bm25.without_rows(stale_rows).compact() if stale_rows else self._bm25
        index._bm25 = kept_bm25.with_texts(entry.build_bm25_fields(self.weights) for entry in upserted)
        index._calibrate_scores()
        return index

    def _copy_entries(self, source: ToolIndex, excluded_rows: list[int]) -> None:
        self.entries, self._names_by_alias = source.entries.copy(), source._names_by_alias.copy()
        for row in reversed(excluded_rows):
            for alias in _get_aliases(self.entries.pop(row).tool.name):
                del self._names_by_alias[alias]
        if excluded_rows:
            self._rows_by_name = {entry.tool.name: row for row, entry in enumerate(self.entries)}
        else:
            self._rows_by_name = source._rows_by_name.copy()

    def _append_entries(self, entries: Iterable[IndexedTool]) -> None:
        for entry in entries:
            for alias in _get_aliases(entry.tool.name):
                if alias in self._names_by_alias:
                    raise ToolDefinitionError(f'Two tools are named "{alias}". Rename one of them.', tool_name=alias)
                self._names_by_alias[alias] = entry.tool.name
            self._rows_by_name[entry.tool.name] = len(self.entries)
            self.entries.append(entry)

    def _calibrate_scores(self) -> None:
        """Compute the centroid and the per-tool scales that make scores comparable across catalogs and models."""
        # The component that all tool vectors share cannot distinguish them, so dense scores use centered vectors.
        self._centroid: Vectors = self.vectors.mean(axis=0)
        squared_distances = np.maximum(
            1 - 2 * np.vecdot(self.vectors, self._centroid) + self._centroid @ self._centroid, _MIN_DENOMINATOR
        )
        spread = float(squared_distances.sum() / max(len(self) - 1, 1)) ** 0.5
        # Some models put all cosines in a narrow range. Stretch their scores to the range of the default model.
        model_scale = _REFERENCE_SPREAD / min(max(spread, _MIN_SPREAD), _REFERENCE_SPREAD)
        example_factors = 1 - self.weights.example_penalty * self._example_confidences
        # Dividing by the distance normalizes each centered vector to unit length.
        self._dense_scales = example_factors / np.sqrt(squared_distances) * model_scale

        # The IDF of a term that occurs in one tool is the highest, and grows with the catalog.
        max_idf = self._bm25.compute_idf(np.array([1]))
        self._bm25_scales = example_factors / max_idf

    @cached_property
    def _mean_example_cosine(self) -> float:
        return fmean(entry.mean_pairwise_cosine for entry in self.entries if entry.mean_pairwise_cosine is not None)


def _get_aliases(name: str) -> set[str]:
    """Return `name` and the forms under which providers and MCP clients see it."""
    alias = legal_name(name)
    return {name} if alias == name else {name, alias, legal_name(name, "mcp")}
