"""Arguments that are declared as a JSON Schema and passed to a function as keywords."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from rag_tools.tools.schema.traversal import Schema, list_alternatives
from rag_tools.tools.signature import Signature
from rag_tools.tools.validation.argument_errors import check_argument_names
from rag_tools.tools.validation.arguments import SchemaArguments


class KeywordArguments(SchemaArguments):
    """Arguments that must satisfy both the schema and the function's signature."""

    def __init__(self, schema: Schema, signature: Signature, defaults: Mapping[str, Any]) -> None:
        super().__init__(schema)
        self._hidden_names = signature.hidden_names
        self._valid_names = None if signature.var_keyword else {parameter.name for parameter in signature.parameters}
        self._defaults = dict(defaults)
        if self._valid_names is not None or signature.parameters or self._hidden_names:
            self._match_signature(signature)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        validated = super().validate(arguments)
        keywords = {name: value for name, value in validated.items() if name not in self._hidden_names}
        if self._valid_names is not None:
            check_argument_names(keywords, self.schema, self._valid_names)
        return deepcopy(self._defaults) | keywords if self._defaults else keywords

    def _match_signature(self, signature: Signature) -> None:
        """Check that the function takes the schema's arguments, and find defaults for those that it requires."""
        properties = {
            name: child
            for alternative in list_alternatives(self.schema, self.schema)
            for name, child in alternative.get("properties", {}).items()
        }
        for name in properties:
            if name in self._hidden_names:
                raise TypeError(f'the argument "{name}" has the name of a parameter that the model must not fill')
            if self._valid_names is not None and name not in self._valid_names:
                raise TypeError(f'its function does not take the argument "{name}"')
        for parameter in signature.parameters:
            if parameter.default is parameter.empty and parameter.name not in self.schema.get("required", ()):
                if parameter.name not in properties:
                    raise TypeError(f'its function needs "{parameter.name}", which is not in the schema')
                child = properties[parameter.name]
                self._defaults.setdefault(parameter.name, child.get("default") if isinstance(child, dict) else None)
