import copy
import pickle

import pytest
from pydantic import BaseModel

from rag_tools import Tool, Toolbox, tool


class Number(BaseModel):
    n: int


def double(n: int):
    return n * 2


@tool(timeout=20, return_direct=True, description="Doubles")
async def decorated_double(n: int):
    return n * 2


class Doubler(Tool):
    name = "double"

    def __init__(self):
        self.factors = [2]

    def run(self, number: Number):
        return number.n * self.factors[0]

    @tool
    async def double_on_instance(self, n: int):
        return n * self.factors[0]

    @tool
    @classmethod
    def double_on_class(cls, n: int):
        return n * 2

    @tool
    @staticmethod
    def double_static(n: int):
        return n * 2


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda tested_tool: pickle.loads(pickle.dumps(tested_tool))]
)
@pytest.mark.parametrize(
    "tested_tool",
    [
        tool(double),
        decorated_double,
        tool(decorated_double, name="renamed"),
        Doubler(),
        Doubler().double_on_instance,
        tool(Doubler().double_on_instance, name="renamed"),
        Doubler.double_on_class,
        Doubler.double_static,
        Tool.from_schema(decorated_double.definition(), decorated_double),
        Tool.make("built").add_property("n", "integer", required=True).set_callable(double),
    ],
    ids=repr,
)
def test_every_kind_of_tool_survives_copying_and_pickling(tested_tool, clone):
    cloned = clone(tested_tool)
    assert (cloned.definition(), cloned.timeout, cloned.is_async) == (
        tested_tool.definition(),
        tested_tool.timeout,
        tested_tool.is_async,
    )
    assert cloned.call({"n": 4}).value == 8
    assert cloned.call({"n": "four"}).is_error


def test_a_deep_copy_is_independent():
    original = Doubler()
    copy.deepcopy(original).factors[0] = 3
    copy.deepcopy(decorated_double).name = "other"
    assert (original.call({"n": 4}).value, decorated_double.name) == (8, "decorated_double")


def test_a_renamed_tool_keeps_its_other_options():
    renamed = tool(decorated_double, name="twice", icon="2")
    assert (renamed.name, renamed.icon, decorated_double.name, decorated_double.icon) == (
        "twice",
        "2",
        "decorated_double",
        None,
    )
    assert (renamed.description, renamed.timeout, renamed.return_direct) == ("Doubles", 20, True)
    assert renamed.is_async
    assert (renamed in Toolbox([renamed]), decorated_double in Toolbox([renamed])) == (True, False)
