"""Extract the descriptions of a tool and of its arguments from a Google, NumPy or Sphinx docstring."""

import inspect
import re
from dataclasses import dataclass
from functools import cache
from textwrap import indent
from typing import Any

# docstring_parser drops prose that follows the first section, such as "Ask before sending", which the model must read.
# So these patterns cut the sections out for it one at a time, and the remaining text stays unchanged.
_INDENTED_LINES = r"(?:\n+[ \t]+\S.*)+"
_GOOGLE_ARGUMENTS_PATTERN = re.compile(
    r"^(?:(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params)|Attributes):"
    rf"(?:(?P<indented>{_INDENTED_LINES})|(?P<unindented>(?:\n(?!\w[\w ]*:$).+)+))\n*",
    re.MULTILINE | re.IGNORECASE,
)
_GOOGLE_OMITTED_SECTION_PATTERN = re.compile(
    rf"^(?:Returns?|Yields?|Raises|Except|Exceptions|Examples?):{_INDENTED_LINES}\n*", re.MULTILINE
)
# A Sphinx field (":param x:") or an Epydoc field ("@param x:"), with its continuation lines.
_FIELD_PATTERN = re.compile(
    r"^(?::\w+(?: [^:\n]+)?:(?!`)|@(?:param|type|return|rtype|raise)\b).*(?:\n.+|\n+[ \t].*)*\n*", re.MULTILINE
)


@dataclass(frozen=True)
class Docstring:
    """The parts of a docstring that a model reads.

    Attributes:
        description: The prose, including notes and warnings.
        arguments: The description of each documented argument, by name.
    """

    description: str
    arguments: dict[str, str]

    @classmethod
    def parse(cls, text: str | None) -> Docstring:
        """Parse a docstring. A section that cannot be parsed stays in the description.

        Args:
            text: The docstring, or None.

        Returns:
            Its parts.
        """
        text = "\n".join(line.rstrip() for line in inspect.cleandoc(text or "").split("\n")).strip()
        if "\n" not in text and not text.startswith(":"):
            return cls(text, {})

        from docstring_parser import ParseError, epydoc, numpydoc, rest

        parameters: list[Any] = []

        def extract_section(parser: Any, section: str, match: re.Match[str]) -> str:
            try:
                parameters.extend(parser.parse(section).params)
            except ParseError:
                return match[0]
            return ""

        def extract_google_arguments(match: re.Match[str]) -> str:
            body = match["indented"] or indent(match["unindented"], " ")
            return extract_section(_get_google_parser(), f"\nArgs:{body}", match)

        def extract_field(match: re.Match[str]) -> str:
            return extract_section(rest if match[0].startswith(":") else epydoc, f"\n{match[0]}", match)

        text = _GOOGLE_ARGUMENTS_PATTERN.sub(extract_google_arguments, text)
        text = _FIELD_PATTERN.sub(extract_field, text)
        text = _GOOGLE_OMITTED_SECTION_PATTERN.sub("", text)
        if "\n---" in text and (numpy_docstring := numpydoc.parse(f"\n{text}")).meta:
            parameters += numpy_docstring.params
            text = _join_numpy_prose(numpy_docstring)
        arguments = {
            name.strip("*-` "): " ".join(parameter.description.split())
            for parameter in parameters
            if parameter.description
            for name in parameter.arg_name.split(",")
        }
        return cls(text.strip(), arguments)


@cache
def _get_google_parser() -> Any:
    from docstring_parser.google import GoogleParser

    return GoogleParser()


def _join_numpy_prose(docstring: Any) -> str:
    separator = "\n\n" if docstring.blank_after_short_description else "\n"
    prose = separator.join(filter(None, [docstring.short_description, docstring.long_description]))
    notes = [section for section in docstring.meta if section.args[0] in ("notes", "warnings")]
    return "\n\n".join([prose, *(f"{note.args[0].capitalize()}: {note.description}" for note in notes)])
