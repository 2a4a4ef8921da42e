import json
from typing import Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from rag_tools import Tool, Toolbox, tool
from rag_tools.tools.schema.requests import adapt_definitions
from tests.support.schema_rules import PROVIDERS, build_functions, find_schema_error

STRING = {"type": "string"}
NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
CARD = {"properties": {"kind": {"const": "card"}, "number": STRING}, "required": ["kind", "number"]}
BANK = {"properties": {"kind": {"const": "bank"}, "iban": STRING}, "required": ["kind", "iban"]}

# Each schema is rejected as it is by some provider. It comes with valid and with invalid arguments.
SCHEMAS = {
    "array without items": ({"properties": {"a": {"type": ["array", "null"]}}}, {"a": [1, "x"]}, {"a": 1}),
    "draft 7 tuple": (
        {"properties": {"a": {"type": "array", "items": [STRING, {"type": "integer"}], "additionalItems": False}}},
        {"a": ["x", 1]},
        {"a": ["x", 1, 2]},
    ),
    "root anyOf": (
        {"properties": {"a": STRING, "b": STRING}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"b": "x"},
        {},
    ),
    "root oneOf of references": (
        {"oneOf": [{"$ref": "#/$defs/Card"}, {"$ref": "#/$defs/Bank"}], "$defs": {"Card": CARD, "Bank": BANK}},
        {"kind": "bank", "iban": "x"},
        {"kind": "card", "iban": "x"},
    ),
    "root allOf": ({"allOf": [CARD, {"properties": {"a": STRING}}]}, {"kind": "card", "number": "1"}, {"a": "x"}),
    "root not": ({"properties": {"a": STRING}, "not": {"required": ["a"]}}, {}, {"a": "x"}),
    "unicode pattern": ({"properties": {"a": {**STRING, "pattern": r"^\p{L}+$"}}}, {"a": "é"}, {"a": "!"}),
    "boolean schemas": ({"properties": {"a": True, "b": False}}, {"a": 1}, {"b": 1}),
    "recursion": (
        {"properties": {"a": {"$ref": "#/$defs/Node"}}, "$defs": {"Node": NODE}},
        {"a": {"children": [{"children": []}]}},
        {"a": {"children": [{"children": 1}]}},
    ),
    "reference to a property": ({"properties": {"a": STRING, "b": {"$ref": "#/properties/a"}}}, {"b": "x"}, {"b": 1}),
    "draft 4 bound": (
        {"properties": {"a": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}}},
        {"a": 1},
        {"a": 0},
    ),
    "integer enum": ({"properties": {"a": {"type": "integer", "enum": [1, 2]}}}, {"a": 1}, {"a": 3}),
}


def build_tool(schema, name="remote"):
    return Tool.from_schema({"name": name, "inputSchema": {"type": "object", **schema}}, lambda **arguments: arguments)


def assert_accepted_by_all_providers(toolbox):
    for provider in PROVIDERS:
        for strict in (False, True):
            assert find_schema_error(build_functions(toolbox, provider, strict), provider) is None


@pytest.mark.parametrize(("schema", "valid", "invalid"), SCHEMAS.values(), ids=SCHEMAS)
def test_dialect_is_accepted_and_full_schema_is_enforced(schema, valid, invalid):
    subject = build_tool(schema)
    assert any(find_schema_error([{"name": "raw", "parameters": subject.schema}], provider) for provider in PROVIDERS)
    assert_accepted_by_all_providers(Toolbox([subject]))
    assert jsonschema_rs.is_valid(subject.portable_schema, valid)
    assert subject.call(valid).value == valid
    assert subject.call(invalid).is_error
    assert subject.definition("mcp")["inputSchema"] == subject.schema


def test_root_union_is_described():
    schema = build_tool({"oneOf": [CARD, BANK]}).portable_schema
    assert (list(schema["properties"]), schema["required"]) == (["kind", "number", "iban"], ["kind"])
    assert 'exactly one of these forms: {kind="card", number} | {kind="bank", iban}' in schema["description"]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["page[size]", "$filter", "größe", "名前", "x" * 65, "", 'a"b'])
def test_property_aliases_are_mapped_back(name, strict):
    inner = {"type": "object", "properties": {name: STRING}, "required": [name]}
    subject = build_tool({"properties": {name: {"type": "array", "items": inner}}, "required": [name]})
    assert_accepted_by_all_providers(Toolbox([subject]))
    schema = subject.definition("anthropic", strict)["input_schema"]
    [alias] = schema["required"]
    assert jsonschema_rs.is_valid(schema, {alias: [{alias: alias}]})
    assert subject.call({alias: [{alias: alias}]}).value == {name: [{name: alias}]}
    assert subject.call({name: []}).value == {name: []}


def test_alias_cannot_set_a_bound_argument():
    subject = build_tool({"properties": {"filter[tenant]": STRING}})
    [alias] = subject.portable_schema["properties"]
    assert subject.bind_arguments(**{"filter[tenant]": "a"}).call({alias: "b"}).value == {"filter[tenant]": "a"}


def test_nested_models_are_inlined():
    class Address(BaseModel):
        country: Literal["de", "fr"]

    @tool
    def ship(address: Address): ...

    assert "$" not in json.dumps(ship.definition())
    assert ship.portable_schema["properties"]["address"]["properties"]["country"]["enum"] == ["de", "fr"]


def test_gemini_can_send_a_recursive_value_as_json_text():
    subject = build_tool(SCHEMAS["recursion"][0])
    [function] = build_functions(Toolbox([subject]), "gemini")
    assert function["parameters"]["properties"]["a"]["properties"]["children"]["items"]["type"] == "string"
    assert subject.call({"a": {"children": ['{"children": []}']}}).value == {"a": {"children": [{"children": []}]}}


@pytest.mark.parametrize(("required", "strict_count"), [(["a", "b"], 20), ([], 8)])
def test_anthropic_request_limits_make_later_tools_non_strict(required, strict_count):
    schema = {"properties": {"a": STRING, "b": STRING}, "required": required}
    toolbox = Toolbox([build_tool(schema, f"tool_{index}") for index in range(25)])
    definitions = toolbox.definitions("anthropic", strict=True)
    assert [definition["strict"] for definition in definitions] == [index < strict_count for index in range(25)]
    assert adapt_definitions(definitions[:22]) == definitions[:22]
    assert_accepted_by_all_providers(toolbox)


def extend_schemas(children):
    properties = st.dictionaries(st.sampled_from(["a", "b", "c d"]), children, max_size=2)
    return st.one_of(
        st.builds(lambda items: {"type": "array", "items": items}, children),
        st.builds(lambda items: {"type": "array", "prefixItems": [items], "items": False}, children),
        st.builds(lambda members: {"type": "object", "properties": members, "required": [*members][:1]}, properties),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(children, min_size=1, max_size=2)),
    )


LEAVES = [True, False, {}, STRING, {"type": "array"}, {"const": 1}, {"type": ["string", "null"]}, {"type": "null"}]
schemas = st.recursive(st.sampled_from([*LEAVES, {"$ref": "#/$defs/Node"}]), extend_schemas, max_leaves=6)
values = st.recursive(
    st.sampled_from([None, 1, "x"]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.sampled_from("ab"), children),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(schemas, schemas, st.lists(st.dictionaries(st.sampled_from("ab"), values), max_size=4))
def test_random_schema_is_accepted_and_shown_no_stricter(branch, child, candidates):
    subject = build_tool({"properties": {"a": child}, "anyOf": [branch, CARD], "$defs": {"Node": NODE}})
    assert_accepted_by_all_providers(Toolbox([subject]))
    for arguments in candidates:
        if jsonschema_rs.is_valid(subject.schema, arguments):
            assert jsonschema_rs.is_valid(subject.portable_schema, arguments)
