"""Turns a tool's definition and example queries into one embedding and a few weighted BM25 fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rag_tools.embeddings.condensing import append_new_keywords, supports_condensing
from rag_tools.embeddings.embedder import Embedder, Vectors, embed, l2_normalize
from rag_tools.search.analyzer import analyze, split_identifier
from rag_tools.selection.ranking.weights import RankingWeights
from rag_tools.tools.schema.traversal import Schema, get_enum_labels, iter_subschemas
from rag_tools.tools.tool import Tool

# Part of the index cache's key. Increment it when a tool's vector, BM25 fields or length prior would change.
INDEX_VERSION = 5
MAX_LEARNED_EXAMPLES = 100

# The number of examples at which `example_confidence` reaches 0.5.
_HALF_CONFIDENCE_EXAMPLE_COUNT = 2

_MAX_LENGTH_PRIOR_CHARACTERS = 600
# More values of one enum would outweigh the description.
_MAX_INDEXED_ENUM_VALUES = 30
_MAX_BODY_CHARACTERS = 8000


class ToolText(NamedTuple):
    """A tool's searchable text: its name split into words, and a body of its description and parameters."""

    name: str
    body: str


class Example(NamedTuple):
    """The embedding of a query that a tool is known to serve, and the number of tools that the query needs."""

    vector: Vectors
    tool_count: int = 1

    @property
    def weight(self) -> float:
        """A query for several tools mostly describes the others."""
        return 1 / self.tool_count**2


@dataclass(frozen=True, eq=False)
class IndexedTool:
    """A tool with everything that `ToolIndex` needs to score it.

    Attributes:
        tool: The tool.
        position: Its sort key in catalog order. Unlike its row, this survives an update of the tool.
        definition_vector: The unit-length embedding of its name, description and parameters.
        precomputed_text: None after loading from the index cache, where `text` is rarely needed.
        examples: Its examples by query text.
    """

    tool: Tool
    position: int
    definition_vector: Vectors
    precomputed_text: ToolText | None = None
    examples: dict[str, Example] = field(default_factory=dict)

    @property
    def text(self) -> ToolText:
        return self.precomputed_text or _extract_text(self.tool)

    def compute_vector(self, weights: RankingWeights) -> Vectors:
        """Return the definition's vector, shifted towards the centroid of the examples. It is not normalized."""
        if not self.examples:
            return self.definition_vector
        example_weights = np.array([example.weight for example in self.examples.values()], np.float32)
        centroid = np.average(self.example_vectors, axis=0, weights=example_weights)
        vector: Vectors = self.definition_vector + weights.example_vector * self.example_confidence * centroid
        return vector

    def build_bm25_fields(self, weights: RankingWeights) -> list[tuple[str, float]]:
        """Return the `(text, weight)` pairs that form the tool's BM25 row."""
        name, body = self.text
        example_fields = [(text, weights.example_bm25 * example.weight) for text, example in self.examples.items()]
        return [(name, weights.name_bm25), (body, 1.0), *example_fields]

    @property
    def length_prior(self) -> float:
        """The logarithm of the text's capped length. It lowers short texts, which match many queries by chance."""
        return math.log1p(min(sum(map(len, self.text)), _MAX_LENGTH_PRIOR_CHARACTERS))

    @property
    def example_confidence(self) -> float:
        """The confidence in the examples: 0 without any, and approaching 1 as their number grows."""
        total_weight = sum(example.weight for example in self.examples.values())
        return total_weight / (total_weight + _HALF_CONFIDENCE_EXAMPLE_COUNT)

    @cached_property
    def name_terms(self) -> frozenset[str]:
        return frozenset(analyze(split_identifier(self.tool.name)))

    @cached_property
    def required_parameters(self) -> dict[str, str]:
        """The description of each required parameter, by name. An enum needs no supplier, and is left out."""
        schema = self.tool.schema
        required_names = schema.get("required")
        return {
            name: str(parameter.get("description", ""))[:_MAX_BODY_CHARACTERS]
            for name, parameter in schema["properties"].items()
            if isinstance(required_names, list) and name in required_names
            if isinstance(parameter, dict) and "enum" not in parameter
        }

    @cached_property
    def example_vectors(self) -> Vectors:
        return np.array([example.vector for example in self.examples.values()])

    @cached_property
    def mean_pairwise_cosine(self) -> float | None:
        """The mean cosine similarity between two different examples, or None with fewer than two."""
        if (count := len(self.examples)) < 2:
            return None
        # The squared norm of the sum adds the cosines of all ordered pairs, including `count` self-pairs of 1.
        vector_sum = self.example_vectors.sum(axis=0)
        return float(vector_sum @ vector_sum - count) / (count * (count - 1))


def build_indexed_tools(
    tools: Sequence[Tool], positions: Sequence[int], embedder: Embedder, weights: RankingWeights
) -> list[IndexedTool]:
    """Embed the definitions of `tools` in one batch. The results have no examples yet."""
    if not tools:
        return []
    texts = [_extract_text(tool) for tool in tools]
    condense = supports_condensing(embedder.identity)
    inputs = [_build_embedding_inputs(tool, text, condense=condense) for tool, text in zip(tools, texts, strict=True)]
    unique_inputs = list(dict.fromkeys(text_input for tool_inputs in inputs for text_input in tool_inputs))
    input_indices = {text_input: index for index, text_input in enumerate(unique_inputs)}
    input_vectors = embed(embedder, unique_inputs)

    full_vectors, summary_vectors, name_vectors = (
        input_vectors[[input_indices[text_input] for text_input in column]] for column in zip(*inputs, strict=True)
    )
    definition_vectors = (full_vectors + summary_vectors) / np.float32(2) + weights.name_vector * name_vectors
    return list(map(IndexedTool, tools, positions, l2_normalize(definition_vectors), texts, strict=True))


def _build_embedding_inputs(tool: Tool, text: ToolText, *, condense: bool) -> tuple[str, str, str]:
    """Return the strings to embed: the full text, a summary, and the name.

    Further paragraphs dilute a tool's purpose, so the summary is the first. Without them, it is the full text.
    With `condense`, the parameters contribute only the words that the name and the description lack.
    """

    def prepend_name(body: str) -> str:
        return f"{text.name}: {body[:_MAX_BODY_CHARACTERS]}" if body.strip() else text.name

    if condense:
        full_text = append_new_keywords(prepend_name(tool.description), text.body.removeprefix(tool.description))
    else:
        full_text = prepend_name(text.body)
    first_paragraph, _, other_paragraphs = tool.description.strip().partition("\n\n")
    return full_text, prepend_name(first_paragraph) if other_paragraphs else full_text, text.name


def _extract_text(tool: Tool) -> ToolText:
    body = " ".join([tool.description, *_extract_parameter_texts(tool.labeled_schema)])
    return ToolText(split_identifier(tool.name) or tool.name, body[:_MAX_BODY_CHARACTERS])


def _extract_parameter_texts(schema: Schema) -> list[str]:
    """Return each parameter's name, description, enum values and enum labels, at every depth of `schema`."""
    # A subschema does not hold its own name, so the name is recorded when its parent is visited.
    names_by_subschema_id: dict[int, str] = {}
    texts = []
    for subschema in iter_subschemas(schema):
        if name := names_by_subschema_id.get(id(subschema)):
            texts.append(f"{split_identifier(name)}:")
        if isinstance(description := subschema.get("description"), str):
            texts.append(description)
        if isinstance(values := subschema.get("enum"), list):
            texts += map(str, values[:_MAX_INDEXED_ENUM_VALUES])
            texts += filter(None, get_enum_labels(subschema)[:_MAX_INDEXED_ENUM_VALUES])
        if isinstance(properties := subschema.get("properties"), dict):
            names_by_subschema_id |= {id(child): name for name, child in properties.items()}
    return texts
