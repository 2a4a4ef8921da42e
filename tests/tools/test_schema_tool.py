import copy

import pytest

from rag_tools import Tool, ToolContext, ToolDefinitionError

SCHEMA = {
    "type": "object",
    "properties": {"ids": {"type": "array", "items": {"type": "integer"}}, "note": {"type": "string", "default": "-"}},
    "required": ["ids"],
}


def echo(**arguments):
    return arguments


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "t", "description": "d", "parameters": SCHEMA}},
        {"type": "function", "name": "t", "description": "d", "parameters": SCHEMA},
        {"name": "t", "description": "d", "input_schema": SCHEMA},
        {"name": "t", "description": "d", "inputSchema": SCHEMA},
    ],
)
def test_every_format_loads_and_validates(definition):
    source = copy.deepcopy(definition)
    tested_tool = Tool.from_schema(definition, echo)
    assert (tested_tool.name, tested_tool.description, tested_tool.schema) == ("t", "d", SCHEMA)
    assert tested_tool.call({"ids": [1]}).value == {"ids": [1]}
    assert "ids.0" in tested_tool.call({"ids": ["x"]}).content
    tested_tool.definition(strict=True)
    assert definition == source


def test_schema_default_applies_to_a_required_parameter():
    tested_tool = Tool.from_schema({"name": "t", "parameters": SCHEMA}, lambda ids, note: note)
    assert tested_tool.call({"ids": [], "note": None}).value == "-"
    assert "no such argument" in tested_tool.call({"ids": [], "nota": "x"}).content


def test_older_dialects_and_mistyped_annotations_are_accepted():
    properties = {
        "page": {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "examples": "1, 2", "required": True},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
    }
    tested_tool = Tool.from_schema({"name": "t", "parameters": {"type": "object", "properties": properties}}, echo)
    assert tested_tool.schema["properties"] == properties
    arguments = [{"page": 1, "pair": ["a", 1]}, {"page": 0}, {"pair": ["a", "b"]}]
    assert [tested_tool.call(arguments).is_error for arguments in arguments] == [False, True, True]


def test_mcp_fields_survive_and_the_output_schema_is_enforced():
    definition = {
        "name": "files.read",
        "description": "d",
        "inputSchema": {"type": "object", "properties": {}},
        "outputSchema": {"type": "object", "properties": {"size": {"type": "integer"}}},
        "annotations": {"readOnlyHint": True},
    }
    tested_tool = Tool.from_schema(definition, echo)
    assert tested_tool.definition("mcp") == definition
    assert tested_tool.call({"size": 1}).message("mcp")["structuredContent"] == {"size": 1}
    assert tested_tool.call({"size": "big"}).is_error


def test_a_reference_to_a_file_is_never_read(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "string"}')
    schema = {"properties": {"a": {"$ref": (tmp_path / "other.json").as_uri()}}}
    with pytest.raises(ToolDefinitionError, match='"t"'):
        Tool.from_schema({"name": "t", "parameters": schema})


@pytest.mark.parametrize(
    ("parameters", "function"),
    [
        ({"properties": {"a": {"type": "text"}}}, echo),
        ({"type": "array"}, echo),
        ({"properties": []}, echo),
        ("none", echo),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, echo),
        (SCHEMA, lambda ids: 1),
        (SCHEMA, lambda ids, note, extra: 1),
        (SCHEMA, "not callable"),
    ],
)
def test_invalid_definition_error_names_the_tool(parameters, function):
    with pytest.raises(ToolDefinitionError, match='Tool "broken"'):
        Tool.from_schema({"name": "broken", "parameters": parameters}, function)


def test_the_builder_validates_and_applies_defaults():
    def fetch(ctx: ToolContext, **arguments):
        return [ctx.deps, arguments]

    tested_tool = (
        Tool.make("fetch", "Get a page")
        .add_property("url", "string", "The address", required=True)
        .add_property("mode", "string", enum=["text", "html"], default="text")
        .set_callable(fetch)
    )
    assert tested_tool.schema["required"] == ["url"]
    assert tested_tool.call({"url": "u", "ctx": "forged"}, "deps").value == ["deps", {"url": "u", "mode": "text"}]
    assert '"text", "html"' in tested_tool.call({"url": "u", "mode": "pdf"}).content
    assert tested_tool.call({}).is_error
