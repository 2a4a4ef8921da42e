"""The messages that tell a model how to correct its arguments."""

import json
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import islice
from typing import Any

from rag_tools.errors import ToolError
from rag_tools.tools.schema.traversal import Schema, get_enum_labels, list_alternatives, list_child_alternatives
from rag_tools.tools.validation.problems import MAX_PROBLEMS, Problem, ValuePath

_MAX_MESSAGE_CHARACTERS = 300
_MAX_PATH_CHARACTERS = 200
# For a longer enum, the message lists only the values that are most similar to the invalid one.
_MAX_LISTED_ENUM_VALUES = 12
_SUGGESTED_ENUM_VALUE_COUNT = 5
_SUBSTRING_SIMILARITY_BONUS = 0.5

# With one of these keywords, a schema may define arguments outside `properties`.
_EXTRA_PROPERTY_KEYWORDS = frozenset(
    {"additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames"}
    | {"if", "dependentSchemas", "dependencies"}
)


class ArgumentValidationError(ToolError):
    """The model's arguments are invalid, so the tool did not run."""

    def __init__(self, *args: object, problems: Iterable[Problem] = ()) -> None:
        super().__init__(*args)
        self.problems = list(problems)


def build_validation_error(problems: Iterable[Problem], schema: Schema) -> ArgumentValidationError:
    """Build an error with one line for each of the first `MAX_PROBLEMS` problems."""
    problems = list(islice(problems, MAX_PROBLEMS))
    lines = dict.fromkeys(_describe_problem(problem, schema) for problem in problems)
    return ArgumentValidationError("\n".join(f"- {line}" for line in lines), problems=problems)


def build_unknown_argument_problem(name: str | int, schema: Schema) -> Problem:
    """Build the problem for an argument that the tool does not have."""
    return Problem((name,), f"no such argument; the arguments are: {', '.join(schema.get('properties', ())) or 'none'}")


def list_argument_names(schema: Schema) -> frozenset[str] | None:
    """Return the names of the arguments that `schema` declares, or None if it has its own rule for other names."""
    if any(alternative.keys() & _EXTRA_PROPERTY_KEYWORDS for alternative in list_alternatives(schema, schema)):
        return None
    return list_declared_names(schema)


def list_declared_names(schema: Schema, root: Schema | None = None) -> frozenset[str]:
    """Return the names in the `properties` and `required` of `schema` and of its branches, within `root`."""
    return frozenset(
        name
        for alternative in list_alternatives(schema, root or schema)
        for keyword in ("properties", "required")
        if isinstance(names := alternative.get(keyword), dict | list)
        for name in names
    )


def check_argument_names(arguments: Iterable[str], schema: Schema, valid_names: Collection[str] | None = None) -> None:
    """Reject arguments that the tool would ignore.

    Args:
        arguments: The model's arguments.
        schema: The JSON Schema of the tool's arguments.
        valid_names: The names to accept. By default they are those that `schema` declares, and all names are accepted
            if it has a keyword such as `additionalProperties`.

    Raises:
        ToolError: If an argument has another name. The message lists the valid names.
    """
    if valid_names is None and (valid_names := list_argument_names(schema)) is None:
        return
    if unknown_names := [name for name in arguments if name not in valid_names]:
        raise build_validation_error((build_unknown_argument_problem(name, schema) for name in unknown_names), schema)


def _describe_problem(problem: Problem, schema: Schema) -> str:
    if problem.kind == "enum" and (choices := _find_enum_choices(problem.path, schema)):
        message = _describe_invalid_choice(problem.value, choices)
    else:
        message = _elide_middle(problem.message, _MAX_MESSAGE_CHARACTERS)
    path = _elide_middle(".".join(map(str, problem.path)), _MAX_PATH_CHARACTERS)
    return f"{path}: {message}" if problem.path else message


def _elide_middle(text: str, max_characters: int) -> str:
    """Shorten `text` but keep its end, where a message has its reason and a path has the invalid field."""
    if len(text) <= max_characters:
        return text
    return f"{text[: max_characters // 2]} ... {text[-max_characters // 2 :]}"


def _find_enum_choices(path: ValuePath, root: Schema) -> list[tuple[Any, str]]:
    """Return the enum values that are valid at `path`, each with its label."""
    alternatives = list_alternatives(root, root)
    for key in path:
        # pydantic's paths also name the branch of a union, which is not a level of the schema.
        alternatives = list_child_alternatives(alternatives, key, root) or alternatives
    enums = [alternative for alternative in alternatives if "enum" in alternative]
    return [choice for enum in enums for choice in zip(enum["enum"], get_enum_labels(enum), strict=True)]


def _describe_invalid_choice(value: Any, choices: list[tuple[Any, str]]) -> str:
    introduction = "Use one of"
    if len(choices) > _MAX_LISTED_ENUM_VALUES:
        introduction = f"Of the {len(choices)} legal values, the nearest are"
        choices = nlargest(_SUGGESTED_ENUM_VALUE_COUNT, choices, key=lambda choice: _compute_similarity(value, *choice))
    valid_values = ", ".join(json.dumps(choice, ensure_ascii=False) for choice, _ in choices)
    return f"{value!r:.80} is not allowed. {introduction}: {valid_values}"


def _compute_similarity(value: Any, choice: Any, label: str) -> float:
    if isinstance(value, int | float) and isinstance(choice, int | float):
        return -abs(value - choice)
    text = str(value)[:100].casefold()
    return max(
        SequenceMatcher(None, text, candidate).ratio()
        + _SUBSTRING_SIMILARITY_BONUS * (len(text) > 2 and text in candidate)
        for candidate in (str(choice).casefold(), label.casefold())
    )
