"""The dialect of JSON Schema that OpenAI, Anthropic and OpenAI-compatible servers all accept.

One definition that a provider rejects fails the whole request. The dialect accepts at least the arguments that the
tool's schema accepts. A rule that it cannot express is stated in a description, and validation still enforces it.
"""

import json
import re
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from rag_tools.tools.schema.inlining import collect_definitions, inline_references
from rag_tools.tools.schema.property_aliases import apply_property_aliases
from rag_tools.tools.schema.traversal import (
    Schema,
    build_union,
    map_schema,
    move_to_description,
    resolve_reference,
    upgrade_schema_dialect,
    with_note,
)

COMBINATOR_KEYWORDS = ("allOf", "anyOf", "oneOf")

# Inlining repeats each definition. Beyond this growth, the tokens cost more than support for Ollama is worth.
_MAX_INLINING_GROWTH_BYTES = 20_000
# Engines disagree about nested sets and set operators, and `re` warns when it compiles one.
_SET_OPERATION_PATTERN = re.compile(r"\[\[|--|&&|~~|\|\|")


def build_portable_schema(schema: Schema) -> Schema:
    """Rewrite a tool's schema so that every provider accepts it.

    Args:
        schema: The schema of the arguments. It is not modified.

    Returns:
        A new schema. `Tool.call` maps its aliased property names back.
    """
    portable: Schema = from_json(_build_portable_json(to_json(schema)))
    return portable


def is_portable_pattern(pattern: str) -> bool:
    r"""Return whether providers compile `pattern`. They reject syntax that Python's `re` lacks, such as `\p{L}`."""
    if _SET_OPERATION_PATTERN.search(pattern):
        return False
    try:
        re.compile(pattern)
    except re.PatternError, OverflowError, RecursionError:
        return False
    return True


@lru_cache(maxsize=4096)
def _build_portable_json(schema_json: bytes) -> bytes:
    schema = from_json(schema_json)
    if b'"$ref"' in schema_json:
        # Ollama drops `$ref`, which leaves the argument without a type.
        inlined = inline_references({"$defs": {}, **schema})
        is_compact = len(to_json(inlined)) <= len(schema_json) + _MAX_INLINING_GROWTH_BYTES
        schema = collect_definitions(inlined if is_compact else schema)
    return to_json(apply_property_aliases(_flatten_root(map_schema(schema, _rewrite_node))))


def _rewrite_node(node: Schema) -> Schema:
    node = upgrade_schema_dialect(node)
    node.pop("$id", None)
    if not isinstance(node.get("required", []), list):
        del node["required"]
    # Ollama parses these subschemas into a struct, which a boolean cannot fill.
    if isinstance(properties := node.get("properties"), dict):
        node["properties"] = {name: _as_object(child) for name, child in properties.items() if child is not False}
    for keyword in (*COMBINATOR_KEYWORDS, "prefixItems"):
        if isinstance(node.get(keyword), list):
            node[keyword] = [_as_object(child) for child in node[keyword]]
    if isinstance(pattern := node.get("pattern"), str) and not is_portable_pattern(pattern):
        node = move_to_description(node, ["pattern"])
    if not all(map(is_portable_pattern, node.get("patternProperties") or ())):
        node = move_to_description(node, ["patternProperties", "additionalProperties", "unevaluatedProperties"])
    types = node.get("type")
    if "array" in (types if isinstance(types, list) else [types]) and not isinstance(node.get("items"), dict):
        _add_items(node)
    return node


def _as_object(schema: Any) -> Any:
    return {} if schema is True else {"not": {}} if schema is False else schema


def _add_items(node: Schema) -> None:
    """Give an array the `items` schema that OpenAI requires, without changing which arrays are valid."""
    prefix_items = node.get("prefixItems") or []
    if node.get("items") is False:
        node["maxItems"] = min(len(prefix_items), node.get("maxItems", len(prefix_items)))
    is_tuple = prefix_items and node.get("maxItems", float("inf")) <= len(prefix_items)
    node["items"] = build_union(prefix_items) if is_tuple else {}


def _flatten_root(schema: Schema) -> Schema:
    """Remove the keywords that OpenAI and Anthropic reject at the top level."""
    schema = _merge_branches(schema, schema, frozenset())
    return {"type": "object", "properties": {}, **move_to_description(schema, ["not", "enum", "const"])}


def _merge_branches(node: Schema, root: Schema, followed_references: frozenset[str]) -> Schema:
    """Return `node` with the properties of its branches, and with a description of how they may be combined."""
    node = dict(node)
    if (reference := node.pop("$ref", None)) and reference not in followed_references:
        return _merge_branches(resolve_reference(reference, root) | node, root, followed_references | {reference})
    for keyword in COMBINATOR_KEYWORDS:
        branches = [
            _merge_branches(branch, root, followed_references)
            for branch in node.pop(keyword, None) or ()
            if branch.get("type", "object") == "object" or isinstance(branch["type"], list)
        ]
        if branches:
            node = _merge_all(node, branches) if keyword == "allOf" else _merge_alternatives(node, branches, keyword)
    return node


def _merge_all(node: Schema, branches: list[Schema]) -> Schema:
    properties: dict[str, Schema] = {}
    for part in (node, *branches):
        for name, child in part.get("properties", {}).items():
            properties[name] = child | properties.get(name, {})
    descriptions = [part["description"] for part in (node, *branches) if part.get("description")]
    merged = _with_required(node, [name for branch in branches for name in branch.get("required", ())])
    merged["properties"] = properties
    if descriptions:
        merged["description"] = " ".join(dict.fromkeys(descriptions))
    conditions = [
        condition
        for branch in branches
        if (condition := {keyword: branch[keyword] for keyword in ("if", "then", "else", "not") if keyword in branch})
    ]
    return with_note(merged, f"allOf: {json.dumps(conditions, ensure_ascii=False)}") if conditions else merged


def _merge_alternatives(node: Schema, branches: list[Schema], keyword: str) -> Schema:
    variants: dict[str, list[Schema]] = {}
    for branch in branches:
        for name, child in branch.get("properties", {}).items():
            variants.setdefault(name, []).append(child)
    properties = dict(node.get("properties", {}))
    for name, children in variants.items():
        properties.setdefault(name, build_union(children))
    always_required = [
        name
        for name in branches[0].get("required", ())
        if all(name in branch.get("required", ()) for branch in branches)
    ]
    quantity = "exactly one" if keyword == "oneOf" else "at least one"
    note = f"The arguments must match {quantity} of these forms: {' | '.join(map(_describe_branch, branches))}"
    return with_note({**_with_required(node, always_required), "properties": properties}, note)


def _with_required(node: Schema, names: list[str]) -> Schema:
    return {**node, "required": list(dict.fromkeys([*node.get("required", ()), *names]))} if names else dict(node)


def _describe_branch(branch: Schema) -> str:
    """Describe a branch as, for example, `{kind="card", number, optional holder}`."""
    properties, required = branch.get("properties", {}), branch.get("required", ())
    parts = []
    for name in dict.fromkeys([*properties, *required]):
        child = properties.get(name, {})
        values = [child["const"]] if "const" in child else child.get("enum", ())
        tag = f"={json.dumps(values[0], ensure_ascii=False)}" if len(values) == 1 else ""
        parts.append(f"{'' if name in required else 'optional '}{name}{tag}")
    return f"{{{', '.join(parts)}}} {branch.get('description', '')}".rstrip()
