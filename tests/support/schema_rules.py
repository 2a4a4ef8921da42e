"""The rules by which providers reject tool schemas. No hosted API was called; each rule comes from these sources.

OpenAI
    No union, `enum` or `not` at the top level: https://github.com/langchain-ai/langchainjs/issues/9804
    An array needs `items`: https://github.com/sigoden/aichat/pull/1049
    Strict mode: `openai.lib._pydantic` in the SDK.
Anthropic
    Strict keywords and per-request limits, as summarized in LangSchema 0.7.1 (`LangSchema.Converter.Anthropic`)
    from https://platform.claude.com/docs/en/build-with-claude/structured-outputs
    Image types and `search_result` blocks: `anthropic.types` in the SDK.
Ollama
    Keywords outside its Go structs are dropped: https://github.com/ollama/ollama/issues/11444
    `required` must be a list: https://github.com/ollama/ollama/issues/18051
    No boolean schema for a property: https://github.com/can1357/oh-my-pi/issues/4488
Gemini
    An OpenAPI 3.0 subset: https://github.com/pizza-bot-app/pizza-bot/issues/62
    Every value needs a type: https://github.com/danny-avila/LibreChat/issues/6971

The rules for property names (Anthropic) and Unicode property escapes (OpenAI), and OpenAI's size limits for strict
mode, follow the providers' error messages as users report them.
"""

import re

import jsonschema_rs

from rag_tools.tools.schema.requests import adapt_definitions

PROVIDERS = ("openai", "responses", "anthropic", "ollama", "gemini")

PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
STRICT_KEYWORDS |= {"$ref", "$defs", "description", "title", "format", "pattern", "default"}
BOUND_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
GEMINI_KEYWORDS = {"type", "format", "title", "description", "nullable", "default", "enum", "anyOf", "pattern", "items"}
GEMINI_KEYWORDS |= {"minItems", "maxItems", "properties", "required", "minProperties", "maxProperties"}
GEMINI_KEYWORDS |= {"minimum", "maximum", "minLength", "maxLength"}


def find_schema_error(functions, provider):
    """Return why `provider` rejects a request with `functions` (name, parameters, strict), or None."""
    for function in functions:
        schema = function.get("parameters") or {"type": "object"}
        errors = [*RULES_BY_PROVIDER[provider](schema)]
        if function.get("strict") and provider in ("openai", "responses", "anthropic"):
            errors += iter_strict_errors(schema, provider)
        if errors:
            return f"Invalid schema for function {function['name']!r}: {errors[0]}."
    if provider == "anthropic":
        return find_request_limit_error([function["parameters"] for function in functions if function.get("strict")])
    return None


def walk_schema(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword in ("properties", "patternProperties", "$defs", "definitions"):
        for child in schema.get(keyword, {}).values():
            yield from walk_schema(child)
    for keyword in ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "propertyNames", "not"):
        children = schema.get(keyword)
        for child in children if isinstance(children, list) else [children]:
            yield from walk_schema(child)


def get_types(node):
    return node["type"] if isinstance(node.get("type"), list) else [node.get("type")]


def iter_common_errors(schema, forbidden_root_keywords):
    if schema.get("type") != "object":
        yield "the top level must have the type 'object'"
    for keyword in schema.keys() & forbidden_root_keywords:
        yield f"{keyword!r} is not allowed at the top level"
    draft_2020_schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    if not jsonschema_rs.meta.is_valid(draft_2020_schema):
        yield "it must match JSON Schema draft 2020-12"


def iter_openai_errors(schema):
    yield from iter_common_errors(schema, {"anyOf", "oneOf", "allOf", "enum", "not"})
    for node in walk_schema(schema):
        if "array" in get_types(node) and "items" not in node:
            yield "array schema missing items"
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            if re.search(r"\\[pP]\{", pattern):
                yield f"{pattern!r} is not a 'regex'"


def iter_anthropic_errors(schema):
    yield from iter_common_errors(schema, {"anyOf", "oneOf", "allOf"})
    for name in schema.get("properties", ()):
        if not PROPERTY_NAME.fullmatch(name):
            yield f"property key {name!r} should match {PROPERTY_NAME.pattern}"


def iter_ollama_errors(schema):
    for node in walk_schema(schema):
        if not isinstance(node.get("required", []), list):
            yield "cannot unmarshal `required` into []string"
        if not all(isinstance(child, dict) for child in node.get("properties", {}).values()):
            yield "cannot unmarshal a property into api.ToolProperty"
    for name, child in schema.get("properties", {}).items():
        if isinstance(child, dict) and "$ref" in child:
            yield f"{name!r} would lose its type, because `$ref` is dropped"


def iter_gemini_errors(schema):
    for node in walk_schema(schema):
        for keyword in node.keys() - GEMINI_KEYWORDS:
            yield f"unknown name {keyword!r}"
        if not isinstance(node.get("type"), str) and "anyOf" not in node:
            yield "type must be specified"
        if node.get("type") == "array" and "items" not in node:
            yield "items: missing field"
        if not all(isinstance(value, str) for value in node.get("enum", ())):
            yield "enum values must be strings"
        if not set(node.get("required", ())) <= node.get("properties", {}).keys():
            yield "a required property is not defined"


def iter_strict_errors(schema, provider):
    is_anthropic = provider == "anthropic"
    nodes = list(walk_schema(schema))
    for node in nodes:
        for keyword in node.keys() - STRICT_KEYWORDS - (set() if is_anthropic else BOUND_KEYWORDS):
            yield f"{keyword!r} is not permitted in strict mode"
        if not node.keys() & {"type", "anyOf", "$ref"}:
            yield "schema must have a 'type' key"
        if "object" in get_types(node) and node.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false"
        if not is_anthropic and set(node.get("required", ())) != node.get("properties", {}).keys():
            yield "'required' must list every property"
        if not is_anthropic and "$ref" in node and len(node) > 1:
            yield "$ref cannot have keywords"
        if re.search(r"\(\?<?[=!]|\\[1-9]" + (r"|\\[bB]" if is_anthropic else ""), node.get("pattern", "")):
            yield "the pattern uses an unsupported regex feature"
    if is_anthropic and is_recursive(schema, schema, ()):
        yield "recursive schemas are not supported"
    if not is_anthropic and sum(len(node.get("enum", ())) for node in nodes) > 1000:
        yield "more than 1000 enum values"
    if not is_anthropic and sum(len(node.get("properties", ())) for node in nodes) > 5000:
        yield "more than 5000 properties"


def is_recursive(node, root, enclosing_references):
    body = {keyword: value for keyword, value in node.items() if keyword != "$defs"}
    return any(
        reference in ("#", *enclosing_references)
        or is_recursive(root["$defs"][reference.rpartition("/")[2]], root, (*enclosing_references, reference))
        for reference in {child["$ref"] for child in walk_schema(body) if "$ref" in child}
    )


def find_request_limit_error(strict_schemas):
    nodes = [node for schema in strict_schemas for node in walk_schema(schema)]
    parameters = [(name, child, node) for node in nodes for name, child in node.get("properties", {}).items()]
    if len(strict_schemas) > 20:
        return "Too many strict tools: the limit is 20."
    if sum("anyOf" in child or len(get_types(child)) > 1 for _, child, _ in parameters) > 16:
        return "Schemas contain too many parameters with union types: the limit is 16."
    if sum(name not in node.get("required", ()) for name, _, node in parameters) > 24:
        return "Schemas contain too many optional parameters: the limit is 24."
    return None


RULES_BY_PROVIDER = {
    "openai": iter_openai_errors,
    "responses": iter_openai_errors,
    "anthropic": iter_anthropic_errors,
    "ollama": iter_ollama_errors,
    "gemini": iter_gemini_errors,
}


def build_functions(toolbox, provider, strict=False):
    """Return the functions that a request to `provider` holds for `toolbox`."""
    format = provider if provider in ("responses", "anthropic") else "openai"
    functions = [
        item.get("function", item) for item in adapt_definitions(toolbox.definitions(format, strict), provider)
    ]
    return [{"parameters": function.get("input_schema"), **function} for function in functions]
