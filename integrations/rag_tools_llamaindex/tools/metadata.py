"""Tool metadata that preserves a tool's whole JSON Schema."""

import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from llama_index.core.tools import ToolMetadata
from pydantic import BaseModel, ConfigDict

_return_direct_override: ContextVar[tuple[ExactMetadata, bool] | None] = ContextVar("return_direct", default=None)


class _OpenSchema(dict[str, Any]):
    """A schema that keeps its `additionalProperties`, which LlamaIndex's OpenAI classes overwrite with false."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "additionalProperties" or key not in self:
            super().__setitem__(key, value)


class ExactMetadata(ToolMetadata):
    """Metadata for any JSON Schema. `ToolMetadata` keeps only five keywords of a pydantic model's schema."""

    def __init__(
        self, name: str, description: str, build_schema: Callable[[], Mapping[str, Any]], return_direct: bool
    ) -> None:
        self.name = name
        self.description = description
        self._build_schema = build_schema
        self._return_direct = return_direct

    @property
    def return_direct(self) -> bool:
        override = _return_direct_override.get()
        return override[1] if override is not None and override[0] is self else self._return_direct

    @return_direct.setter
    def return_direct(self, value: bool) -> None:
        self._return_direct = value

    def override_return_direct(self, value: bool) -> None:
        """Set `return_direct` for the current task only.

        Whether a call ends the run depends on its result. An agent reads the flag after the call, in the same task.
        """
        _return_direct_override.set((self, value))

    @cached_property
    def fn_schema(self) -> type[BaseModel]:  # type: ignore[override]
        """A model that only reports the schema, for LLM classes that read it from here. The tool validates."""
        get_parameters_dict = self.get_parameters_dict

        class Arguments(BaseModel):
            model_config = ConfigDict(extra="allow")

            @classmethod
            def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
                return get_parameters_dict()

        return Arguments

    @cached_property
    def fn_schema_str(self) -> str:
        schema = self._build_schema()
        # LlamaIndex reads "properties" without checking that the key exists.
        return json.dumps({**schema, "properties": schema.get("properties", {})}, ensure_ascii=False)

    def get_parameters_dict(self) -> dict[str, Any]:
        """Return a new copy of the schema, because LLM classes mutate it."""
        schema: dict[str, Any] = json.loads(self.fn_schema_str)
        return schema if schema.get("additionalProperties", False) is False else _OpenSchema(schema)

    def to_openai_tool(self, skip_length_check: bool = True) -> dict[str, Any]:
        return super().to_openai_tool(skip_length_check)
