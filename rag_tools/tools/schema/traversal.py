"""Traverse and copy JSON Schemas without mistaking a property name or a default value for a keyword."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

DEFINITION_KEYWORDS = frozenset({"$defs", "definitions"})
# Keywords whose value maps names to schemas.
NAMED_SUBSCHEMA_KEYWORDS = DEFINITION_KEYWORDS | {"properties", "patternProperties", "dependentSchemas", "dependencies"}
# Keywords whose value is a schema or a list of schemas.
SUBSCHEMA_KEYWORDS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
)
_ANNOTATION_KEYWORD_TYPES = {"title": str, "description": str, "examples": list, "deprecated": bool, "format": str}


def map_schema(schema: Any, transform: Callable[[Schema], Schema]) -> Any:
    """Rebuild `schema` by passing a copy of each subschema through `transform`, innermost first."""
    if isinstance(schema, list):
        return [map_schema(item, transform) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rebuilt = dict(schema)
    for keyword, value in schema.items():
        if keyword in SUBSCHEMA_KEYWORDS:
            rebuilt[keyword] = map_schema(value, transform)
        elif keyword in NAMED_SUBSCHEMA_KEYWORDS and isinstance(value, dict):
            rebuilt[keyword] = {name: map_schema(child, transform) for name, child in value.items()}
    return transform(rebuilt)


def iter_subschemas(schema: Any) -> Iterator[Schema]:
    """Yield `schema` and every schema nested in it. References are not followed."""
    if isinstance(schema, list):
        for item in schema:
            yield from iter_subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in SUBSCHEMA_KEYWORDS:
                yield from iter_subschemas(value)
            elif keyword in NAMED_SUBSCHEMA_KEYWORDS and isinstance(value, dict):
                yield from iter_subschemas(list(value.values()))


def find_reference_target(reference: str, root: Schema) -> Schema | bool | None:
    """Return the schema at the JSON pointer `reference`, or None if that is not a pointer to a schema in `root`."""
    document, *parts = reference.split("/")
    target: Any = root if document == "#" else None
    try:
        for part in parts:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except LookupError, TypeError, ValueError:
        return None
    return target if isinstance(target, dict | bool) else None


def resolve_reference(reference: str, root: Schema) -> Schema:
    """Return the schema object at the JSON pointer `reference`, or an empty schema if there is none."""
    target = find_reference_target(reference, root)
    return target if isinstance(target, dict) else {}


def list_alternatives(schema: Any, root: Schema, followed_references: frozenset[str] = frozenset()) -> list[Schema]:
    """Return the schemas that a value of `schema` may match, with references followed and unions flattened."""
    if not isinstance(schema, dict):
        return [{}] if schema else []
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in followed_references:
        branches.append(resolve_reference(reference, root))
        followed_references |= {reference}
    alternatives = _deduplicate_schemas(
        alternative for branch in branches for alternative in list_alternatives(branch, root, followed_references)
    )
    if "type" in schema or "properties" in schema:
        return [schema, *(branch for branch in alternatives if "properties" in branch or "enum" in branch)]
    return alternatives or [schema]


def list_child_alternatives(parents: list[Schema], key: str | int, root: Schema) -> list[Schema]:
    """Return the alternatives for the member `key` of an object or array that matches one of `parents`."""
    children = []
    for parent in parents:
        if isinstance(key, str):
            child = parent.get("properties", {}).get(key, parent.get("additionalProperties"))
        else:
            items = parent.get("items")
            prefix_items = items if isinstance(items, list) else parent.get("prefixItems", ())
            child = prefix_items[key] if key < len(prefix_items) else None if prefix_items is items else items
        children += list_alternatives(child, root)
    return _deduplicate_schemas(children)


def _deduplicate_schemas(schemas: Iterable[Schema]) -> list[Schema]:
    # With duplicates, the alternatives of a recursive union would multiply at every level of the value.
    return list({id(schema): schema for schema in schemas}.values())


def ensure_object_root(schema: Schema) -> Schema:
    """Return `schema` with the top-level `type` and `properties` that providers require.

    The schema of a recursive model has only a `$ref` there.
    """
    if isinstance(reference := schema.get("$ref"), str) and (target := resolve_reference(reference, schema)):
        schema = {**target, **{keyword: value for keyword, value in schema.items() if keyword != "$ref"}}
    return {"type": "object", "properties": {}, **schema}


def get_enum_labels(schema: Schema) -> list[str]:
    """Return the label of each `enum` value. `enum_semantic` is a parallel list or a mapping from the values."""
    values, labels = schema["enum"], schema.get("enum_semantic") or {}
    if isinstance(labels, Mapping):
        return [str(labels.get(str(value), "")) for value in values]
    return [str(label) for label in labels[: len(values)]] + [""] * (len(values) - len(labels))


def without_labels(schema: Schema) -> Schema:
    """Return a copy of `schema` without the `enum_semantic` keyword."""
    unlabeled: Schema = map_schema(
        schema, lambda node: {keyword: value for keyword, value in node.items() if keyword != "enum_semantic"}
    )
    return unlabeled


def upgrade_schema_dialect(node: Schema) -> Schema:
    """Convert one subschema from older drafts to draft 2020-12, and drop annotations of the wrong type."""
    node = {
        keyword: value
        for keyword, value in node.items()
        if isinstance(value, _ANNOTATION_KEYWORD_TYPES.get(keyword, object))
    }
    for bound, exclusive_bound in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive_bound), bool) and node.pop(exclusive_bound) and bound in node:
            node[exclusive_bound] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if isinstance(node.get("required"), bool):
        del node["required"]
    node.pop("$schema", None)
    return node


def with_note(node: Schema, note: str) -> Schema:
    """Return a copy of `node` whose description ends in `note`, in parentheses."""
    return {**node, "description": f"{node.get('description') or ''} ({note})".lstrip()}


def move_to_description(node: Schema, keywords: Iterable[str]) -> Schema:
    """Return a copy of `node` that states `keywords` in its description, for a provider that rejects them."""
    moved = {keyword: node[keyword] for keyword in keywords if keyword in node}
    node = {keyword: value for keyword, value in node.items() if keyword not in moved}
    notes = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in moved.items() if value is not None]
    return with_note(node, ", ".join(notes)) if notes else node


def build_union(schemas: Iterable[Any]) -> Any:
    """Return a schema that accepts what any of `schemas` accepts."""
    branches = list({json.dumps(schema, sort_keys=True): schema for schema in schemas}.values())
    return branches[0] if len(branches) == 1 else {"anyOf": branches}
