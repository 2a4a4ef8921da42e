"""Replace the `$ref`s of a JSON Schema with their targets, for consumers that drop or reject `$defs`."""

from typing import Any
from urllib.parse import quote

from rag_tools.tools.schema.traversal import (
    DEFINITION_KEYWORDS,
    NAMED_SUBSCHEMA_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    Schema,
    find_reference_target,
    map_schema,
)

# Definitions that each use the next one twice double in size at every level.
MAX_INLINED_REFERENCES = 10_000


def inline_references(schema: Schema) -> Schema:
    """Return `schema` without `$defs` or `definitions`, with each definition written where it is used.

    A reference to a recursive definition remains, and points to the location of that definition's first copy. So
    does any repeated reference after the first `MAX_INLINED_REFERENCES`. A discriminator loses its `mapping`, which
    names the definitions.

    Args:
        schema: The schema. It is not modified.

    Returns:
        The inlined schema, which may share values with `schema`.
    """
    root = {keyword: value for keyword, value in schema.items() if keyword not in DEFINITION_KEYWORDS}
    if len(root) == len(schema):
        return schema
    inlined: Schema = _ReferenceInliner(schema).inline(root, "#", frozenset({"#"}))
    return inlined


def collect_definitions(schema: Schema) -> Schema:
    """Return `schema` with the target of every `$ref` in `$defs`, and without unused definitions.

    A reference that is not a JSON pointer into `schema` is removed.
    """
    names: dict[str, str] = {}
    pending: list[tuple[str, Any]] = []

    def redirect_reference(node: Schema) -> Schema:
        node = {keyword: value for keyword, value in node.items() if keyword not in DEFINITION_KEYWORDS}
        if not isinstance(reference := node.pop("$ref", None), str):
            return node
        if (target := find_reference_target(reference, schema)) is None:
            return node
        if reference not in names:
            name = reference.rpartition("/")[2]
            is_usable = name.isascii() and name.isidentifier() and name not in names.values()
            names[reference] = name if is_usable else f"definition-{len(names)}"
            pending.append((names[reference], target))
        return {"$ref": f"#/$defs/{names[reference]}", **node}

    def redirect_all(node: Any) -> Any:
        if isinstance(node, dict):
            node = {keyword: value for keyword, value in node.items() if keyword not in DEFINITION_KEYWORDS}
        return map_schema(node, redirect_reference)

    root: Schema = redirect_all(schema)
    while pending:
        name, target = pending.pop()
        root.setdefault("$defs", {})[name] = redirect_all(target)
    return root


class _ReferenceInliner:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._first_copy_pointers = {"#": "#"}
        self._recursive_references: set[str] = set()
        self._inlined_count = 0

    def inline(self, node: Any, pointer: str, enclosing_references: frozenset[str]) -> Any:
        """Return the inlined form of `node`, whose location in the result is the JSON pointer `pointer`."""
        if isinstance(node, list):
            return [self.inline(item, f"{pointer}/{index}", enclosing_references) for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        node = dict(node)
        while isinstance(reference := node.get("$ref"), str):
            if reference in enclosing_references:
                self._recursive_references.add(reference)
            if reference in self._recursive_references or (
                self._inlined_count >= MAX_INLINED_REFERENCES and reference in self._first_copy_pointers
            ):
                node["$ref"] = self._first_copy_pointers[reference]
                break
            if (target := find_reference_target(reference, self._root)) is None:
                break
            if target is False:
                return False
            del node["$ref"]
            node = node if target is True else {**target, **node}
            self._first_copy_pointers.setdefault(reference, pointer)
            self._inlined_count += 1
            enclosing_references |= {reference}
        for keyword, value in node.items():
            if keyword in SUBSCHEMA_KEYWORDS:
                node[keyword] = self.inline(value, f"{pointer}/{keyword}", enclosing_references)
            elif keyword in NAMED_SUBSCHEMA_KEYWORDS and isinstance(value, dict):
                node[keyword] = {
                    name: self.inline(child, f"{pointer}/{keyword}/{_escape_pointer_part(name)}", enclosing_references)
                    for name, child in value.items()
                }
            elif keyword == "discriminator" and isinstance(value, dict):
                node[keyword] = {key: item for key, item in value.items() if key != "mapping"}
        return node


def _escape_pointer_part(name: str) -> str:
    return quote(name.replace("~", "~0").replace("/", "~1"))
