"""The OpenAPI 3.0 subset that Gemini's function declarations take. Gemini rejects every other keyword."""

from typing import Any

from rag_tools.tools.schema.traversal import Schema, move_to_description, with_note

_SUPPORTED_KEYWORDS = frozenset(
    {"type", "format", "title", "description", "nullable", "default", "enum", "anyOf", "pattern"}
    | {"items", "minItems", "maxItems", "properties", "required", "minProperties", "maxProperties"}
    | {"minimum", "maximum", "minLength", "maxLength"}
)
_KEYWORDS_MOVED_TO_DESCRIPTION = (
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "prefixItems", "examples"),
    *("patternProperties", "propertyNames", "not", "dependentRequired"),
)
_SUPPORTED_FORMATS = frozenset({"date-time", "int32", "int64", "float", "double"})
_JSON_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def build_openapi_schema(schema: Any) -> Schema:
    """Rewrite a portable schema for Gemini.

    Every value needs a type there. A value without one, or a recursive one, is shown as a string of JSON, which
    validation decodes where the tool's schema allows no string.
    """
    node = dict(schema) if isinstance(schema, dict) else {}
    for branch in node.pop("allOf", ()):
        properties = branch.get("properties", {}) | node.get("properties", {})
        node = branch | node | ({"properties": properties} if properties else {})
    if "$ref" in node:
        return with_note({"type": "string", "description": node.get("description")}, "a nested value, as JSON text")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if isinstance(node.get("type"), list):
        types = node.pop("type")
        description = {"description": node.pop("description")} if "description" in node else {}
        node = {"anyOf": [{"type": name} if name == "null" else node | {"type": name} for name in types], **description}
    branches = node.pop("anyOf", None) or node.pop("oneOf", None)
    if branches and "type" not in node:
        return _convert_union(node, branches)
    node.setdefault("type", _infer_type(node))
    return _filter_keywords(_convert_children(node))


def _convert_union(node: Schema, branches: list[Schema]) -> Schema:
    non_null_branches = [branch for branch in branches if branch.get("type") != "null"]
    if len(non_null_branches) < len(branches):
        node["nullable"] = True
    if len(non_null_branches) < 2:
        return build_openapi_schema(next(iter(non_null_branches), {}) | node)
    # Vertex AI allows no keyword beside `anyOf`.
    return {"anyOf": [build_openapi_schema(node | branch) for branch in non_null_branches]}


def _convert_children(node: Schema) -> Schema:
    if node["type"] == "null":
        node |= {"type": "string", "nullable": True}
    items, properties, required = node.pop("items", {}), node.pop("properties", {}), node.pop("required", ())
    if node["type"] == "array":
        node["items"] = build_openapi_schema(items)
    elif node["type"] == "object":
        node["properties"] = {name: build_openapi_schema(child) for name, child in properties.items()}
        if required := [name for name in required if name in properties]:
            node["required"] = required
    return node


def _filter_keywords(node: Schema) -> Schema:
    moved_keywords = list(_KEYWORDS_MOVED_TO_DESCRIPTION)
    if isinstance(node.get("additionalProperties"), dict):
        moved_keywords.append("additionalProperties")
    if node.get("format") not in _SUPPORTED_FORMATS:
        moved_keywords.append("format")
    if node["type"] != "string" or not all(isinstance(value, str) and value for value in node.get("enum", ())):
        moved_keywords.append("enum")  # It takes only non-empty strings.
    node = move_to_description(node, moved_keywords)
    return {keyword: value for keyword, value in node.items() if keyword in _SUPPORTED_KEYWORDS}


def _infer_type(node: Schema) -> str:
    if "properties" in node or "items" in node:
        return "object" if "properties" in node else "array"
    example: Any = next(iter(node.get("enum") or [node.get("default")]))
    return _JSON_TYPE_NAMES.get(type(example), "string")
