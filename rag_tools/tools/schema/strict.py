"""Rewrite a schema for the providers' strict modes."""

import re
from typing import Any

from rag_tools.tools.schema.portable import is_portable_pattern
from rag_tools.tools.schema.traversal import (
    Schema,
    iter_subschemas,
    move_to_description,
    resolve_reference,
    upgrade_schema_dialect,
)

# OpenAI's limits for one schema.
_MAX_PROPERTIES = 5000
_MAX_DEPTH = 10
_MAX_ENUM_VALUES = 1000
_MAX_CHARACTERS = 120_000
_MAX_SHORT_ENUM_VALUES = 250
_MAX_LONG_ENUM_CHARACTERS = 15_000

_STRUCTURAL_KEYWORDS = frozenset(
    {"type", "properties", "required", "items", "anyOf", "enum", "const", "$ref", "description"}
)
_SUPPORTED_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_BOUND_KEYWORDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
)
# Validation still enforces these, so if a provider rejects one, it is enough to state it in the description.
_KEYWORDS_MOVED_TO_DESCRIPTION = _BOUND_KEYWORDS.union(
    {"default", "examples", "format", "pattern", "minLength", "maxLength", "uniqueItems"}
)
_UNSUPPORTED_KEYWORDS = frozenset(
    {"allOf", "not", "if", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies", "contains"}
)

# The providers compile a schema into a grammar, which cannot express lookaround, backreferences or word boundaries.
_UNSUPPORTED_REGEX_PATTERN = re.compile(r"\(\?<?[=!]|\\[1-9bB]")
_UNSUPPORTED_CHARACTER_PATTERN = re.compile(r'["\n]')
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class _UnsupportedSchemaError(Exception):
    """Strict mode would forbid arguments that the schema allows."""


def build_strict_schema(schema: Schema, *, for_anthropic: bool = False) -> Schema | None:
    """Return `schema` as strict mode accepts it, or None if that would change which arguments are valid."""
    rewriter = _StrictRewriter(schema, for_anthropic)
    try:
        strict = rewriter.rewrite_node(schema, ())
    except _UnsupportedSchemaError:
        return None
    if rewriter.definitions:
        strict["$defs"] = rewriter.definitions
    return strict if strict.keys().isdisjoint({"anyOf", "enum", "const"}) and _is_within_limits(strict) else None


class _StrictRewriter:
    def __init__(self, root: Schema, for_anthropic: bool) -> None:
        self.root = root
        self.for_anthropic = for_anthropic
        self.supported_keywords = _STRUCTURAL_KEYWORDS if for_anthropic else _STRUCTURAL_KEYWORDS | _BOUND_KEYWORDS
        self.definition_names: dict[str, str] = {}
        self.definitions: dict[str, Schema] = {}

    def rewrite_node(self, source: Any, enclosing_references: tuple[str, ...]) -> Schema:
        if not isinstance(source, dict):
            raise _UnsupportedSchemaError
        is_root = source is self.root
        source = self._normalize_node(source)
        if source.keys() & _UNSUPPORTED_KEYWORDS or not source.keys() & {"type", "anyOf", "$ref"}:
            raise _UnsupportedSchemaError
        node = self._filter_keywords(source)
        if "$ref" in node:
            reference = {"$ref": self._add_definition(node.pop("$ref"), enclosing_references)}
            # A reference may have no sibling keywords.
            return {"anyOf": [reference], "description": node["description"]} if "description" in node else reference
        if "anyOf" in node:
            node["anyOf"] = [self.rewrite_node(branch, enclosing_references) for branch in node["anyOf"]]
        types = node.get("type", ())
        if "array" in types:
            node["items"] = self.rewrite_node(node.get("items"), enclosing_references)
        if "object" in types:
            # An object that lists no keys is a free-form mapping, unless it is a tool's whole, empty argument list.
            if source.get("additionalProperties", not (is_root or source.get("properties"))) is not False:
                raise _UnsupportedSchemaError
            self._close_object(node, source, enclosing_references)
        return node

    def _normalize_node(self, source: Schema) -> Schema:
        node = upgrade_schema_dialect(source)
        if len(node.get("allOf", ())) == 1 and "properties" not in node and isinstance(node["allOf"][0], dict):
            node = {**node.pop("allOf")[0], **node}
        if "$ref" in node and "enum" in (target := resolve_reference(node["$ref"], self.root)):
            del node["$ref"]
            node = {**target, **node}
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if prefix_items := node.pop("prefixItems", None):
            if any(item != prefix_items[0] for item in prefix_items) or node.get("maxItems") != len(prefix_items):
                raise _UnsupportedSchemaError
            node["items"] = prefix_items[0]
        if (values := [node["const"]] if "const" in node else node.get("enum")) is not None:
            node["type"] = _infer_enum_type(values, node.get("type"))
        return node

    def _filter_keywords(self, source: Schema) -> Schema:
        unsupported = [keyword for keyword, value in source.items() if not self._is_supported(keyword, value)]
        node = move_to_description(source, filter(_KEYWORDS_MOVED_TO_DESCRIPTION.__contains__, unsupported))
        return {keyword: value for keyword, value in node.items() if keyword not in unsupported}

    def _is_supported(self, keyword: str, value: Any) -> bool:
        if keyword == "pattern":
            return not _UNSUPPORTED_REGEX_PATTERN.search(value) and is_portable_pattern(value)
        return value in _SUPPORTED_FORMATS if keyword == "format" else keyword in self.supported_keywords

    def _add_definition(self, reference: str, enclosing_references: tuple[str, ...]) -> str:
        """Add the rewritten target of `reference` to the definitions, and return the new reference."""
        if self.for_anthropic and reference in enclosing_references:
            raise _UnsupportedSchemaError
        if reference not in self.definition_names:
            name = reference.rpartition("/")[2]
            if not name.isidentifier() or name in self.definition_names.values():
                name = f"definition_{len(self.definition_names)}"
            self.definition_names[reference] = name
            self.definitions[name] = self.rewrite_node(
                resolve_reference(reference, self.root), (*enclosing_references, reference)
            )
        return f"#/$defs/{self.definition_names[reference]}"

    def _close_object(self, node: Schema, source: Schema, enclosing_references: tuple[str, ...]) -> None:
        """Forbid additional properties, and make the optional ones required and nullable."""
        properties, required = source.get("properties", {}), source.get("required", ())
        if not set(required) <= properties.keys() or any(map(_UNSUPPORTED_CHARACTER_PATTERN.search, properties)):
            raise _UnsupportedSchemaError
        node["properties"] = {}
        for name, child in properties.items():
            child = self.rewrite_node(child, enclosing_references)
            node["properties"][name] = child if name in required else _make_nullable(child)
        node["required"] = list(properties)
        node["additionalProperties"] = False


def _infer_enum_type(values: list[Any], declared: str | list[str] | None) -> str | list[str]:
    """Return the type of an enum. Strict mode takes only scalar values that have the declared type."""
    if not values or any(
        type(value) not in _TYPE_NAMES or _UNSUPPORTED_CHARACTER_PATTERN.search(str(value)) for value in values
    ):
        raise _UnsupportedSchemaError
    type_names = sorted({_TYPE_NAMES[type(value)] for value in values})
    if declared is None:
        return type_names[0] if len(type_names) == 1 else type_names
    if not all(name in declared or (name == "integer" and "number" in declared) for name in type_names):
        raise _UnsupportedSchemaError
    return declared


def _make_nullable(node: Schema) -> Schema:
    null = {"type": "null"}
    if "anyOf" in node and "type" not in node:
        return node if null in node["anyOf"] else {**node, "anyOf": [*node["anyOf"], null]}
    description = {"description": node.pop("description")} if "description" in node else {}
    return {"anyOf": [node, null], **description}


def _is_within_limits(schema: Schema) -> bool:
    nodes = list(iter_subschemas(schema))
    names = [name for node in nodes for name in node.get("properties", ())]
    enums = [[str(value) for value in node["enum"]] for node in nodes if "enum" in node]
    return (
        len(names) <= _MAX_PROPERTIES
        and sum(map(len, enums)) <= _MAX_ENUM_VALUES
        and sum(len("".join(strings)) for strings in (names, *enums)) <= _MAX_CHARACTERS
        and all(
            len(enum) <= _MAX_SHORT_ENUM_VALUES or len("".join(enum)) <= _MAX_LONG_ENUM_CHARACTERS for enum in enums
        )
        and _measure_depth(schema, schema, {}) <= _MAX_DEPTH
    )


def _measure_depth(node: Schema, root: Schema, depths_by_reference: dict[str, int]) -> int:
    if reference := node.get("$ref"):
        if reference not in depths_by_reference:
            depths_by_reference[reference] = 0  # Recursion adds no level.
            depths_by_reference[reference] = _measure_depth(
                resolve_reference(reference, root), root, depths_by_reference
            )
        return depths_by_reference[reference]
    children = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    children += [node["items"]] if isinstance(node.get("items"), dict) else []
    return ("properties" in node) + max(
        (_measure_depth(child, root, depths_by_reference) for child in children), default=0
    )
