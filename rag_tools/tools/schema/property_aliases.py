"""Aliases for the property names that providers reject, such as `page[size]`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from rag_tools.tools.formats import legal_name
from rag_tools.tools.schema.traversal import Schema, iter_subschemas, map_schema, with_note

_LEGAL_PROPERTY_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def find_property_aliases(schema: Schema) -> dict[str, str]:
    """Map the alias of each rejected property name in `schema` to that name."""
    return {
        alias: name
        for node in iter_subschemas(schema)
        if isinstance(properties := node.get("properties"), dict)
        for name in properties
        if (alias := _get_alias(name)) != name
    }


def apply_property_aliases(schema: Schema) -> Schema:
    """Return `schema` with aliases for its rejected property names. Each description states the original name."""
    aliases = {name: alias for alias, name in find_property_aliases(schema).items()}

    def rename_all(names: Any) -> Any:
        return [aliases.get(name, name) for name in names] if isinstance(names, list) else names

    def rename_properties(node: Schema) -> Schema:
        if isinstance(properties := node.get("properties"), dict) and not aliases.keys().isdisjoint(properties):
            node["properties"] = {
                aliases.get(name, name): _note_original_name(child, name) if name in aliases else child
                for name, child in properties.items()
            }
            node.pop("propertyNames", None)
        if "required" in node:
            node["required"] = rename_all(node["required"])
        for keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
            if isinstance(rules := node.get(keyword), dict):
                node[keyword] = {aliases.get(name, name): rename_all(rule) for name, rule in rules.items()}
        return node

    return map_schema(schema, rename_properties) if aliases else schema


def restore_property_names(value: Any, names_by_alias: Mapping[str, str]) -> Any:
    """Return `value` with the original name for each key that is an alias.

    An alias ends in a hash of its name, so no other key is mistaken for one, at any depth.
    """
    if isinstance(value, dict):
        return {
            names_by_alias.get(key, key): restore_property_names(member, names_by_alias)
            for key, member in value.items()
        }
    return [restore_property_names(item, names_by_alias) for item in value] if isinstance(value, list) else value


def _get_alias(name: str) -> str:
    return name if _LEGAL_PROPERTY_PATTERN.fullmatch(name) else legal_name(name or " ")


def _note_original_name(schema: Any, name: str) -> Any:
    if schema is False:
        return schema
    return with_note(schema if isinstance(schema, dict) else {}, f"name: {json.dumps(name, ensure_ascii=False)}")
