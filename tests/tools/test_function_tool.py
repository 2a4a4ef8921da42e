import functools
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, NotRequired, Unpack, get_type_hints

import pytest
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from rag_tools import Toolbox, ToolContext, ToolDefinitionError, tool

GOOGLE = """Count things.

    It counts twice.

    Args:
        n (int): count

    Raises:
        ValueError: never
    """
NUMPY = """Count things.

    It counts twice.

    Parameters
    ----------
    n : int
        count

    Raises
    ------
    ValueError
        never
    """
SPHINX = """Count things.

    It counts twice.

    :param int n: count
    :raises ValueError: never
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_prose_is_the_description_and_arguments_are_described(docstring):
    def count(n: int): ...

    count.__doc__ = docstring
    tested_tool = tool(count)
    assert tested_tool.description == "Count things.\n\nIt counts twice."
    assert tested_tool.schema["properties"]["n"] == {"type": "integer", "description": "count"}


def test_prose_with_colons_and_later_sections_is_not_lost():
    @tool
    def send(to: str):
        """Send mail.

        Important:
            Ask before sending.

        Args:
            to: The address.

        Note:
            Costs money.

        Returns:
            Nothing much.
        """

    assert "Ask before sending." in send.description
    assert "Costs money." in send.description
    assert "Nothing much" not in send.description


def test_a_bound_is_shown_and_enforced():
    @tool
    def take(n: Annotated[int, Field(le=10)]):
        return n

    assert take.schema["properties"]["n"]["maximum"] == 10
    assert "less than or equal to 10" in take.call({"n": 99}).content


def test_descriptions_and_defaults_come_from_field_and_annotated():
    @tool
    def page(size: Annotated[int, "rows a page"] = 5, start: int = Field(1, description="first row")):
        return [size, start]

    assert page.schema["properties"] == {
        "size": {"type": "integer", "description": "rows a page", "default": 5},
        "start": {"type": "integer", "description": "first row", "default": 1},
    }
    assert page.call().value == [5, 1]


def test_any_argument_name_reaches_the_function():
    @tool
    def echo_reserved_names(
        self, config, callbacks, args, schema, model_config, _x, from_: Annotated[str, Field(alias="from")]
    ):
        return [self, config, callbacks, args, schema, model_config, _x, from_]

    names = ["self", "config", "callbacks", "args", "schema", "model_config", "_x", "from"]
    assert list(echo_reserved_names.schema["properties"]) == names
    assert (
        Toolbox([echo_reserved_names])
        .run([{"name": "echo_reserved_names", "arguments": {name: name for name in names}}])[0]
        .value
        == names
    )


class Node(BaseModel):
    title: str
    children: list[Node] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = []


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


def test_typed_values_reach_the_function():
    received = []

    @tool
    def store(
        tree: Node, pet: Annotated[Cat | Dog, Field(discriminator="kind")], at: datetime, price: Decimal, s: Size
    ):
        received.extend([tree, pet, at, price, s])

    tree = {"title": "a", "children": [{"title": "b"}]}
    store.call({"tree": tree, "pet": {"kind": "dog"}, "at": "2030-01-02T03:04:05", "price": "0.10", "s": "large"})
    assert received == [Node(**tree), Dog(kind="dog"), datetime(2030, 1, 2, 3, 4, 5), Decimal("0.10"), Size.LARGE]
    assert store.schema["$defs"]["Node"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Node"}
    assert store.schema["properties"]["pet"]["discriminator"]["mapping"]["cat"] == "#/$defs/Cat"


def test_strict_model_accepts_json_forms():
    class Stay(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date
        rooms: tuple[int, int]

    tested_tool = tool(lambda stay: stay, name="untyped")

    @tool
    def book(stay: Stay):
        return stay

    arguments = {"stay": {"day": "2030-01-02", "rooms": [1, 2]}}
    assert book.call(arguments).value == Stay(day=date(2030, 1, 2), rooms=(1, 2))
    assert tested_tool.call(arguments).value == arguments["stay"]


def test_a_field_named_title_survives_repeated_export():
    @tool
    def post(title: str, node: Node): ...

    before = post.schema
    for _ in range(2):
        parameters = post.definition(strict=True)["function"]["parameters"]
        assert "title" in parameters["properties"]
        (node_schema,) = parameters["$defs"].values()
        assert "title" in node_schema["properties"]
        post.definition()["function"]["parameters"]["properties"].clear()
    assert post.schema == before


def test_context_can_have_any_position_and_cannot_be_set_by_the_model():
    @tool
    def read_context(ctx: ToolContext[dict], a: int, /, b: int = 2, *, again: ToolContext | None = None):
        return [ctx.deps, a, b, again is ctx, ctx.call_id, ctx.host]

    assert list(read_context.schema["properties"]) == ["a", "b"]
    result = read_context.call({"a": 1, "again": "forged"}, {"db": 1}, call_id="c1", host="runtime")
    assert result.value == [{"db": 1}, 1, 2, True, "c1", "runtime"]


def test_methods_bind_to_their_instance_and_stay_callable():
    class Counter:
        def __init__(self, start):
            self.start = start

        @tool
        def add(self, n: int) -> int:
            return self.start + n

        @tool
        @classmethod
        def kind(cls) -> str:
            return cls.__name__

        @tool
        @staticmethod
        def double(n: int) -> int:
            return 2 * n

    one, ten = Counter(1), Counter(10)
    assert [one.add.call({"n": 1}).value, ten.add.call({"n": 1}).value, ten.add(5)] == [2, 11, 15]
    assert [Counter.kind.call().value, one.double.call({"n": 4}).value] == ["Counter", 8]
    with pytest.raises(ToolDefinitionError, match="from an instance"):
        Toolbox([Counter.add])


def test_partial_arguments_are_hidden_and_fixed():
    def query(text: str, tenant: str, **rest):
        """Query."""
        return [text, tenant]

    tested_tool = tool(functools.partial(query, tenant="ours"))
    assert (tested_tool.name, tested_tool.description, list(tested_tool.schema["properties"])) == (
        "query",
        "Query.",
        ["text"],
    )
    assert tested_tool.call({"text": "x", "tenant": "theirs"}).value == ["x", "ours"]


def test_decorated_functions_and_callable_objects_work():
    def add_logging(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @add_logging
    async def echo(text: str) -> str:
        return text

    class Shout:
        """Shout."""

        async def __call__(self, text: str) -> str:
            return text.upper()

    assert tool(echo).call({"text": "a"}).value == "a"
    assert tool(Shout()).call({"text": "a"}).value == "A"


def test_a_decorated_function_keeps_its_type_hints_for_other_libraries():
    @tool
    def double(n: int) -> int:
        return 2 * n

    assert get_type_hints(double) == {"n": int, "return": int}


def test_keyword_arguments_are_typed():
    class Options(TypedDict):
        depth: int
        label: NotRequired[str]

    @tool
    def echo_counts(**rest: int):
        return rest

    @tool
    def echo_options(**options: Unpack[Options]):
        return options

    assert echo_counts.call({"a": "1"}).value == {"a": 1}
    assert echo_counts.call({"a": "x"}).is_error
    assert echo_options.schema["required"] == ["depth"]
    assert echo_options.call({"depth": 2}).value == {"depth": 2}


def test_unserializable_default_is_applied_by_the_function():
    missing = object()

    @tool
    def probe(value: str = missing):
        return value is missing

    assert probe.schema["properties"]["value"] == {"type": "string"}
    assert probe.call().value is True


class Connection: ...


def receive_object(connection: Connection): ...
def receive_callable(callback: Callable[[], int]): ...
def receive_varargs(*numbers: int): ...
def receive_undefined_type(thing: "Missing"): ...  # noqa: F821, UP037


@pytest.mark.parametrize(
    ("function", "expected_name"),
    [
        (receive_object, "connection"),
        (receive_callable, "callback"),
        (receive_varargs, "numbers"),
        (receive_undefined_type, "Missing"),
    ],
)
def test_unsupported_parameter_is_rejected_by_name(function, expected_name):
    with pytest.raises(ToolDefinitionError, match=f"{function.__name__}.*{expected_name}"):
        tool(function)


@pytest.mark.parametrize("options", [{"timeout": 0}, {"name": ""}, {"timeot": 1}, {"examples": "one"}])
def test_invalid_options_are_rejected(options):
    def ping(): ...

    with pytest.raises(ToolDefinitionError):
        tool(ping, **options)
