"""`Tool.make`: declare a tool one argument at a time."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from rag_tools.errors import ToolDefinitionError
from rag_tools.tools.schema.traversal import Schema


class ToolBuilder[BuiltTool]:
    """Collects the arguments of a tool. Get one from `Tool.make`.

    Args:
        name: The name of the tool.
        create_tool: Creates the tool from its JSON Schema, its function and the default values of its arguments.
    """

    def __init__(
        self,
        name: str,
        create_tool: Callable[[Schema, Callable[..., Any], Mapping[str, Any]], BuiltTool],
    ) -> None:
        self.name = name
        self._create_tool = create_tool
        self._properties: dict[str, Schema] = {}
        self._required_names: list[str] = []

    def add_property(
        self,
        name: str,
        type: str | list[str] | Mapping[str, Any],
        description: str = "",
        required: bool = False,
        **keywords: Any,
    ) -> Self:
        """Add an argument.

        Args:
            name: The name of the argument.
            type: A JSON type, a list of JSON types, or a JSON Schema.
            description: The description that the model reads.
            required: Whether the model must provide the argument.
            **keywords: Any JSON Schema keywords, such as `enum` or `default`.

        Returns:
            This builder.

        Raises:
            ToolDefinitionError: If `name` was already added, or `type` is invalid.
        """
        if name in self._properties:
            raise self._build_error(f'the argument "{name}" is added twice')
        if not isinstance(type, str | list | Mapping):
            raise self._build_error(
                f'the type of "{name}" must be a JSON type, such as "string" or "integer", or a JSON Schema, '
                f"not {type!r:.80}"
            )
        schema = dict(type) if isinstance(type, Mapping) else {"type": type}
        if description:
            schema["description"] = description
        self._properties[name] = schema | keywords
        if required:
            self._required_names.append(name)
        return self

    def set_callable(self, function: Callable[..., Any]) -> BuiltTool:
        """Create the tool.

        Args:
            function: Takes the validated arguments as keywords, and may also take a `ToolContext`.

        Returns:
            The tool.

        Raises:
            ToolDefinitionError: If the schema is invalid, or `function` does not match it.
        """
        if not callable(function):
            raise self._build_error(f"set_callable takes a function, not {function!r:.80}")
        schema: Schema = {"type": "object", "properties": dict(self._properties)}
        if self._required_names:
            schema["required"] = list(self._required_names)
        defaults = {name: child["default"] for name, child in self._properties.items() if "default" in child}
        return self._create_tool(schema, function, defaults)

    def _build_error(self, reason: str) -> ToolDefinitionError:
        return ToolDefinitionError(f'Tool "{self.name}": {reason}.', tool_name=self.name)
