"""Tools that any of the three frameworks can create from a plain function."""

import asyncio
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field, model_validator

from tests.conformance.case import record_call, register_case


class Address(BaseModel):
    street: str = Field(description="With its number")
    zip_code: int = Field(alias="zipCode")


class Order(BaseModel):
    title: str
    stops: list[Address]


class Tree(BaseModel):
    label: str
    branches: list[Tree] = []


class Card(BaseModel):
    kind: Literal["card"]
    digits: int


class Cash(BaseModel):
    kind: Literal["cash"]
    coins: bool = False


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def check_order(self):
        if self.end < self.start:
            raise ValueError("the end is before the start")
        return self


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Window(TypedDict):
    width: int


@dataclass
class Point:
    x: float


class Receipt(BaseModel):
    total: Decimal
    day: date


RECEIPT = Receipt(total=Decimal("9.50"), day=date(2030, 1, 2))
STOP = {"street": "Quay 1", "zipCode": 12}
TREE = {"label": "a", "branches": [{"label": "b", "branches": [{"label": "c"}]}]}
ID = "12345678-1234-5678-1234-567812345678"


@register_case("no arguments")
def receive_no_arguments():
    return record_call()


@register_case("no arguments, sent as empty text", arguments="", expected_arguments={}, violates_schema=True)
def receive_empty_text():
    return record_call()


@register_case("one argument", arguments={"text": "a"}, invalid_arguments=({}, {"text": 1}))
def receive_one_argument(text: str):
    return record_call(text=text)


@register_case("many arguments", arguments={"a": 1, "b": 1.5, "c": True, "d": "x"}, invalid_arguments=({"a": 1},))
def receive_many_arguments(a: int, b: float, c: bool, d: str):
    return record_call(a=a, b=b, c=c, d=d)


@register_case("defaults", expected_arguments={"size": 7, "note": None}, visible_texts=('"default": 7',))
def receive_defaults(size: int = 7, note: str | None = None):
    return record_call(size=size, note=note)


@register_case(
    "null for an optional argument", arguments={"size": None}, expected_arguments={"size": 7}, violates_schema=True
)
def receive_null_as_default(size: int = 7):
    return record_call(size=size)


@register_case("null as a value", arguments={"limit": None})
def receive_null_as_value(limit: int | None = 5):
    return record_call(limit=limit)


@register_case(
    "a list sent as JSON text",
    arguments={"ids": "[1,2]", "s": "[3]"},
    expected_arguments={"ids": [1, 2], "s": "[3]"},
    violates_schema=True,
)
def receive_json_text(ids: list[int], s: str):
    return record_call(ids=ids, s=s)


@register_case(
    "nested models with an alias and a field named title",
    arguments={"order": {"title": "t", "stops": [STOP]}},
    expected_arguments={"order": Order(title="t", stops=[Address(**STOP)])},
    invalid_arguments=(
        {"order": {"stops": []}},
        {"order": {"title": 1, "stops": []}},
        {"order": {"title": "t", "stops": [{}]}},
    ),
    visible_texts=("With its number", "zipCode"),
)
def receive_nested_models(order: Order):
    return record_call(order=order)


@register_case(
    "a recursive model",
    arguments={"tree": TREE},
    expected_arguments={"tree": Tree(**TREE)},
    invalid_arguments=({"tree": {"label": "a", "branches": [{"label": "b", "branches": [{"label": 3}]}]}},),
)
def receive_recursive_model(tree: Tree):
    return record_call(tree=tree)


@register_case(
    "a union of models",
    arguments={"payment": {"kind": "cash"}},
    expected_arguments={"payment": Cash(kind="cash")},
    invalid_arguments=({"payment": {"kind": "card"}},),
)
def receive_model_union(payment: Card | Cash):
    return record_call(payment=payment)


@register_case(
    "a discriminated union",
    arguments={"payments": [{"kind": "card", "digits": 4}]},
    expected_arguments={"payments": [Card(kind="card", digits=4)]},
    invalid_arguments=({"payments": [{"kind": "cheque"}]},),
)
def receive_discriminated_union(payments: list[Annotated[Card | Cash, Field(discriminator="kind")]]):
    return record_call(payments=payments)


@register_case("a union of scalars", arguments={"key": "7"}, invalid_arguments=({"key": []},))
def receive_scalar_union(key: int | str):
    return record_call(key=key)


@register_case("a TypedDict", arguments={"window": {"width": 3}}, invalid_arguments=({"window": {}},))
def receive_typed_dict(window: Window):
    return record_call(window=window)


@register_case(
    "a dataclass",
    arguments={"point": {"x": 1.5}},
    expected_arguments={"point": Point(1.5)},
    invalid_arguments=({"point": {}},),
)
def receive_dataclass(point: Point):
    return record_call(point=point)


@register_case("a mapping", arguments={"counts": {"a": 1}}, invalid_arguments=({"counts": {"a": "x"}},))
def receive_mapping(counts: dict[str, int]):
    return record_call(counts=counts)


@register_case("any JSON", arguments={"data": {"a": [None, {"title": 1}]}})
def receive_any_json(data: Any):
    return record_call(data=data)


@register_case(
    "a tuple and a set",
    arguments={"pair": [1, "a"], "tags": ["x"]},
    expected_arguments={"pair": (1, "a"), "tags": {"x"}},
    invalid_arguments=({"pair": ["a", 1], "tags": []},),
)
def receive_collections(pair: tuple[int, str], tags: set[str]):
    return record_call(pair=pair, tags=tags)


@register_case(
    "dates and durations",
    arguments={"day": "2030-01-02", "at": "2030-01-02T03:04:05", "lasts": "PT1H"},
    expected_arguments={"day": date(2030, 1, 2), "at": datetime(2030, 1, 2, 3, 4, 5), "lasts": timedelta(hours=1)},
    visible_texts=("date-time",),
)
def receive_dates(day: date, at: datetime, lasts: timedelta):
    return record_call(day=day, at=at, lasts=lasts)


@register_case(
    "Decimal and UUID",
    arguments={"price": "0.10", "key": ID},
    expected_arguments={"price": Decimal("0.10"), "key": UUID(ID)},
)
def receive_decimal_and_uuid(price: Decimal, key: UUID):
    return record_call(price=price, key=key)


@register_case(
    "enums",
    arguments={"colour": "red", "level": 2},
    expected_arguments={"colour": Colour.RED, "level": Level.HIGH},
    invalid_arguments=({"colour": "green", "level": 2}, {"colour": "red", "level": "2"}),
)
def receive_enums(colour: Colour, level: Level):
    return record_call(colour=colour, level=level)


@register_case(
    "a wrong literal",
    arguments={"mode": "quick"},
    is_rejected=True,
    expected_reply="fast",
    invalid_arguments=({"mode": "quick"},),
)
def receive_literal(mode: Literal["fast", "slow"]):
    return record_call(mode=mode)


@register_case("a bound", arguments={"n": 99}, is_rejected=True, expected_reply="10", invalid_arguments=({"n": 11},))
def receive_bounded_integer(n: int = Field(le=10)):
    return record_call(n=n)


@register_case(
    "a pattern",
    arguments={"codes": ["ab"]},
    is_rejected=True,
    expected_reply="pattern",
    invalid_arguments=({"codes": ["ab"]},),
)
def receive_pattern(codes: list[Annotated[str, Field(pattern="^[A-Z]+$")]]):
    return record_call(codes=codes)


@register_case(
    "a validator that rejects",
    arguments={"span": {"start": 2, "end": 1}},
    is_rejected=True,
    expected_reply="before the start",
)
def receive_validated_model(span: Span):
    return record_call(span=span)


@register_case("a validator that converts, once", arguments={"words": ["a"]}, expected_arguments={"words": ["a!"]})
def receive_converted_items(words: list[Annotated[str, AfterValidator(lambda word: word + "!")]]):
    return record_call(words=words)


@register_case("a missing argument", is_rejected=True, expected_reply="city")
def receive_required_argument(city: str):
    return record_call(city=city)


@register_case("a described argument", arguments={"n": 1}, visible_texts=("How many crates",))
def receive_described_argument(n: Annotated[int, "How many crates"]):
    return record_call(n=n)


@register_case("a description of 2,000 characters", visible_texts=("very " * 400 + "long",))
def run_with_long_description():
    return record_call()


run_with_long_description.__doc__ = "very " * 400 + "long"


@register_case(
    "text in other scripts", arguments={"text": "天气 ✓"}, visible_texts=("Météo à 東京",), expected_reply="晴れ"
)
def receive_non_latin_text(text: str):
    """Météo à 東京."""
    record_call(text=text)
    return "晴れ"


@register_case(
    "arguments named title, name, type and input", arguments={"title": "a", "name": "b", "type": "c", "input": "d"}
)
def receive_schema_keywords(title: str, name: str, type: str, input: str):
    return record_call(title=title, name=name, type=type, input=input)


# LangChain's own decorator loses these arguments before any conversion, and LlamaIndex's own call does for `self`.
@register_case(
    "arguments named config and callbacks",
    sources=("native", "llamaindex"),
    arguments={"config": "a", "callbacks": "b"},
)
def receive_langchain_reserved_names(config: str, callbacks: str):
    return record_call(config=config, callbacks=callbacks)


@register_case(
    "arguments named args and kwargs", sources=("native", "llamaindex"), arguments={"args": "a", "kwargs": "b"}
)
def receive_args_and_kwargs(args: str, kwargs: str):
    return record_call(args=args, kwargs=kwargs)


@register_case(
    "arguments named ctx, runtime and tool_call_id", arguments={"ctx": "a", "runtime": "b", "tool_call_id": "c"}
)
def receive_injected_names(ctx: str, runtime: str, tool_call_id: str):
    return record_call(ctx=ctx, runtime=runtime, tool_call_id=tool_call_id)


@register_case(
    "arguments named self and schema, and the alias from",
    sources=("native",),
    arguments={"self": "a", "schema": "b", "from": "c"},
    expected_arguments={"this": "a", "schema": "b", "sender": "c"},
)
def receive_python_reserved_names(self: str, schema: str, sender: Annotated[str, Field(alias="from")]):
    return record_call(this=self, schema=schema, sender=sender)


@register_case("a name with a dot and a space", name="files.read now")
def run_with_invalid_name():
    return record_call()


@register_case("a name of 80 characters", name="n" * 80)
def run_with_long_name():
    return record_call()


@register_case("a coroutine", arguments={"n": 1})
async def run_coroutine(n: int):
    await asyncio.sleep(0)
    return record_call(n=n)


@register_case("return_direct", return_direct=True)
def return_directly():
    return record_call()


# LangChain's agent ends the run after any return_direct tool, its own too, whether or not the call succeeded.
@register_case(
    "return_direct after a wrong call",
    hosts=("native", "llamaindex"),
    return_direct=True,
    is_error=True,
    is_rejected=True,
    expected_reply="size",
)
def return_directly_if_valid(size: int):
    return record_call(size=size)


@register_case("a typed result", expected_reply="9.50", value=RECEIPT)
def return_model() -> Receipt:
    record_call()
    return RECEIPT


@register_case("a result of JSON data", expected_reply="rows", value={"ok": True, "rows": [None]})
def return_json_data():
    record_call()
    return {"ok": True, "rows": [None]}


@register_case("a list as the result", expected_reply="second", value=["first", "second"])
def return_list():
    record_call()
    return ["first", "second"]


@register_case("an exception with a secret", is_error=True, expected_reply="failed", hidden_texts=("sk-secret",))
def raise_secret():
    record_call()
    raise RuntimeError("sk-secret")
