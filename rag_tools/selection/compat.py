"""The interface of the `retrieval-tool-selector` package, for scripts that were written for it."""

import logging
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from rag_tools.embeddings.embedder import Vectors, embed
from rag_tools.embeddings.openai import OpenAIEmbedder
from rag_tools.errors import ToolDefinitionError
from rag_tools.search.scoring import Scores, select_top_k
from rag_tools.selection.enums.schema_enums import SchemaEnum, find_enums
from rag_tools.tools.definition import Definition
from rag_tools.tools.schema.traversal import without_labels

logger = logging.getLogger(__name__)


class RetrievalAugmentedToolSelector:
    """Selects tools by cosine similarity thresholds on a remote embedding model. New code should use `ToolSelector`.

    Args:
        tools: Tool definitions.
        api_key: The key for the embeddings API.
        base_url: The URL of an OpenAI-compatible embeddings API.
        embedding_model: The name of the embedding model.

    Raises:
        ToolDefinitionError: A definition is malformed.
        EmbeddingError: The tools could not be embedded.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        api_key: str | None,
        base_url: str | None,
        embedding_model: str = "text-embedding-ada-002",
    ) -> None:
        self.tools = list(tools)
        self.embedding_model = embedding_model
        self._embedder = OpenAIEmbedder(embedding_model, api_key, base_url)
        definitions = [Definition.parse(tool) for tool in self.tools]
        self.tool_names = [definition.name for definition in definitions]
        self.tool_definitions = [_to_openai_definition(definition) for definition in definitions]
        self._enums = [_find_definition_enums(definition) for definition in definitions]

        tool_texts = [f"{definition.name}: {definition.description}" for definition in definitions]
        all_enums = (enum for enums in self._enums for enum in enums)
        value_texts = list(dict.fromkeys(text for enum in all_enums for text in _get_value_texts(enum)))
        vectors = embed(self._embedder, [*tool_texts, *value_texts])
        self.tool_embeddings = vectors[: len(tool_texts)]
        self.enum_embeddings_cache = dict(zip(value_texts, vectors[len(tool_texts) :], strict=True))

    @property
    def client(self) -> Any:
        """The embedder's OpenAI client, which such scripts also use for their chat requests."""
        return self._embedder.client

    def select_tools(
        self,
        query: str,
        tool_threshold: float = 0.7,
        tool_top_k: int = 1,
        enum_threshold: float = 0.6,
        enum_top_k: int = 3,
    ) -> list[dict[str, Any]]:
        """Select tools and enum values by their cosine similarity to `query`.

        Args:
            query: The user's request.
            tool_threshold: The minimum similarity of a tool.
            tool_top_k: The maximum number of tools.
            enum_threshold: The minimum similarity of an enum value. If no value reaches it, the enum is unchanged.
            enum_top_k: The maximum number of values per enum.

        Returns:
            OpenAI tool definitions, best first.

        Raises:
            EmbeddingError: The query could not be embedded.
        """
        if not self.tools:
            return []
        query_vector = embed(self._embedder, [query], queries=True)[0]
        cosines = self.tool_embeddings @ query_vector
        if logger.isEnabledFor(logging.INFO):
            report = ", ".join(f"{name} {cosine:.4f}" for name, cosine in zip(self.tool_names, cosines, strict=True))
            logger.info("Tool similarities with %s: %s", self.embedding_model, report)
        rows = _select_above_threshold(cosines, tool_threshold, tool_top_k)
        return [self._narrow_definition(row, query_vector, enum_threshold, enum_top_k) for row in rows]

    def _narrow_definition(self, row: int, query_vector: Vectors, threshold: float, top_k: int) -> dict[str, Any]:
        definition = deepcopy(self.tool_definitions[row])
        for enum in self._enums[row]:
            if not enum.values:
                continue
            cosines = np.array([self.enum_embeddings_cache[text] for text in _get_value_texts(enum)]) @ query_vector
            values = [enum.values[index] for index in _select_above_threshold(cosines, threshold, top_k)]
            logger.info("Values of %s.%s that reach enum_threshold: %s", self.tool_names[row], enum.path, values)
            if len(values) >= max(enum.min_items, 1):
                enum.replace_values(definition["function"]["parameters"], values)
        return definition


def _to_openai_definition(definition: Definition) -> dict[str, Any]:
    """Keep the original name instead of an alias, because the script dispatches the calls itself."""
    parameters = deepcopy(without_labels(definition.schema))
    function = {"name": definition.name, "description": definition.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _find_definition_enums(definition: Definition) -> list[SchemaEnum]:
    try:
        return find_enums(definition.schema)
    except (AttributeError, TypeError) as error:
        raise ToolDefinitionError(
            f'Tool "{definition.name}": its parameters are not a valid JSON Schema.', tool_name=definition.name
        ) from error


def _get_value_texts(enum: SchemaEnum) -> list[str]:
    return [label or str(value).strip() for value, label in zip(enum.values, enum.labels, strict=True)]


def _select_above_threshold(cosines: Scores, threshold: float, top_k: int) -> list[int]:
    return [index for index in select_top_k(cosines, top_k).tolist() if cosines[index] >= threshold]
