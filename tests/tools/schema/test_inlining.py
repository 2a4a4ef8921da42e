import json
from typing import Annotated, Literal

import jsonschema_rs
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from rag_tools.tools.schema.inlining import inline_references


class Leaf(BaseModel):
    kind: Literal["leaf"]
    size: int = 0


class Branch(BaseModel):
    kind: Literal["branch"]
    children: list[Annotated[Leaf | Branch, Field(discriminator="kind")]] = []


class Forest(BaseModel):
    first: Branch = Field(alias="a/b c")
    second: Branch | None = None


trees = st.recursive(
    st.fixed_dictionaries({"kind": st.just("leaf"), "size": st.integers() | st.just("invalid")}),
    lambda tree: st.fixed_dictionaries({"kind": st.just("branch"), "children": st.lists(tree, max_size=2)}),
    max_leaves=4,
)


@given(trees, trees)
def test_inlined_recursive_schema_accepts_the_same_values(first, second):
    schema = Forest.model_json_schema()
    inlined = inline_references(schema)
    assert "$defs" not in json.dumps(inlined)
    assert schema == Forest.model_json_schema()
    value = {"a/b c": first, "second": second}
    assert jsonschema_rs.is_valid(inlined, value) == jsonschema_rs.is_valid(schema, value)


def test_sibling_keywords_are_kept_and_values_are_not_treated_as_schemas():
    default = {"$ref": "#/$defs/Item"}
    schema = {"properties": {"$ref": {**default, "default": default}}, "$defs": {"Item": {"type": "object"}}}
    assert inline_references(schema) == {"properties": {"$ref": {"type": "object", "default": default}}}


def test_exponential_expansion_is_bounded():
    definitions = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(40)}
    inlined = inline_references({"$ref": "#/$defs/d0", "$defs": definitions | {"d40": {"type": "integer"}}})
    assert len(json.dumps(inlined)) < 2_000_000
