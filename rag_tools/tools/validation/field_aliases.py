"""Find the fields of a pydantic type that its JSON Schema shows under an alias."""

from collections.abc import Collection, Mapping
from typing import Any

_FIELD_CONTAINER_TYPES = ("model-fields", "dataclass-args", "typed-dict")


def find_field_aliases(core_schema: Mapping[str, Any], property_names: Collection[str]) -> dict[str, str]:
    """Return the name in `property_names` of each top-level field of `core_schema` that has an alias there."""
    definitions = {definition["ref"]: definition for definition in core_schema.get("definitions", ())}
    node: Mapping[str, Any] | None = core_schema
    while node is not None and node["type"] not in _FIELD_CONTAINER_TYPES:  # Classes and validators wrap the fields.
        node = definitions.pop(node["schema_ref"], None) if "schema_ref" in node else node.get("schema")
    fields = {} if node is None else node["fields"]
    if isinstance(fields, list):
        fields = {field["name"]: field for field in fields}
    return {
        name: alias
        for name, field in fields.items()
        for alias in _list_aliases(field.get("validation_alias"))
        if alias in property_names and alias != name
    }


def _list_aliases(validation_alias: str | list[Any] | None) -> list[str]:
    """Return the plain names in an alias, which is a name, a path or a list of paths."""
    if not isinstance(validation_alias, list):
        return [validation_alias] if validation_alias else []
    return [path[0] for path in validation_alias if isinstance(path, list) and len(path) == 1]
