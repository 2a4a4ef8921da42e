"""Finds the enums in a JSON Schema, and rewrites them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rag_tools.tools.schema.traversal import Schema, get_enum_labels

# The keys and list indices that lead from the root of a schema to a subschema.
SchemaPointer = tuple[str | int, ...]

# `not` and `if` are excluded: an enum there is a condition, and narrowing it would change which values are valid.
_MAPPING_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMA_KEYWORDS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "then", "else")
# pydantic writes these on an optional or list field, not on the enum inside it.
_INHERITED_KEYWORDS = ("description", "default", "minItems", "enum_semantic")
_JSON_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True, eq=False)
class SchemaEnum:
    """One enum of a schema.

    Attributes:
        pointer: The location of its subschema.
        path: The dotted path of its parameter.
        values: Its values without `null`, which is never removed.
        labels: The `enum_semantic` label of each value, or an empty string.
        description: The parameter's description.
        default: The parameter's default.
        min_items: The `minItems` of the enclosing array, or 0.
    """

    pointer: SchemaPointer
    path: str
    values: list[Any]
    labels: list[str]
    description: str
    default: Any
    min_items: int

    def replace_values(self, schema: Schema, values: list[Any]) -> None:
        """Restrict this enum in `schema` to `values`."""
        subschema = self._get_subschema(schema)
        subschema["enum"] = [*values, None] if None in subschema["enum"] else list(values)

    def replace_with_examples(self, schema: Schema, values: list[Any]) -> None:
        """Remove this enum from `schema`, and list `values` as examples instead."""
        subschema = self._get_subschema(schema)
        type_names = sorted({_JSON_TYPE_NAMES.get(type(value), "null") for value in subschema.pop("enum")})
        subschema.setdefault("type", type_names[0] if len(type_names) == 1 else type_names)
        subschema["examples"] = list(values)
        # Many servers show a model only types and descriptions, so the description repeats the examples.
        note = f"Takes any of {len(self.values)} fixed values, such as: {', '.join(map(str, values))}."
        subschema["description"] = f"{subschema.get('description', '')} {note}".lstrip()

    def _get_subschema(self, schema: Schema) -> Any:
        node: Any = schema
        for key in self.pointer:
            node = node[key]
        return node


class _SchemaNode(NamedTuple):
    pointer: SchemaPointer
    path: str
    subschema: Schema
    # The `_INHERITED_KEYWORDS` of the subschema and of the arrays and unions that enclose it.
    annotations: Schema


def find_enums(schema: Schema) -> list[SchemaEnum]:
    """Return every enum that can be narrowed. `schema` should still have its `enum_semantic` labels."""
    nodes = list(_walk_schema(schema, (), "", {}))
    annotations_by_reference = _collect_reference_annotations(nodes)
    enums = []
    for pointer, path, subschema, own_annotations in nodes:
        if not isinstance(subschema.get("enum"), list):
            continue
        reference = "/".join(map(str, ("#", *pointer)))
        annotations = {**annotations_by_reference.get(reference, {}), **own_annotations}
        labels = get_enum_labels({**annotations, **subschema})
        pairs = [(value, label) for value, label in zip(subschema["enum"], labels, strict=True) if value is not None]
        enums.append(
            SchemaEnum(
                pointer,
                path,
                values=[value for value, _ in pairs],
                labels=[label for _, label in pairs],
                description=str(annotations.get("description", "")),
                default=annotations.get("default"),
                min_items=annotations.get("minItems", 0),
            )
        )
    return enums


def _collect_reference_annotations(nodes: list[_SchemaNode]) -> dict[str, Schema]:
    """Return, for each `$ref` target, the annotations of its first use and the largest `minItems` of all its uses."""
    annotations_by_reference: dict[str, Schema] = {}
    for node in nodes:
        if isinstance(reference := node.subschema.get("$ref"), str):
            annotations = annotations_by_reference.get(reference, node.annotations)
            min_items = max(annotations.get("minItems", 0), node.annotations.get("minItems", 0))
            annotations_by_reference[reference] = {**annotations, "minItems": min_items}
    return annotations_by_reference


def _walk_schema(subschema: Any, pointer: SchemaPointer, path: str, inherited: Schema) -> Iterator[_SchemaNode]:
    if not isinstance(subschema, dict):
        return
    annotations = {**inherited, **{key: subschema[key] for key in _INHERITED_KEYWORDS if key in subschema}}
    yield _SchemaNode(pointer, path, subschema, annotations)
    for keyword in _MAPPING_KEYWORDS:
        for name, child in (subschema.get(keyword) or {}).items():
            yield from _walk_schema(child, (*pointer, keyword, name), f"{path}.{name}" if path else name, {})
    for keyword in _SUBSCHEMA_KEYWORDS:
        if isinstance(value := subschema.get(keyword), list):
            for index, child in enumerate(value):
                yield from _walk_schema(child, (*pointer, keyword, index), path, annotations)
        else:
            yield from _walk_schema(value, (*pointer, keyword), path, annotations)
