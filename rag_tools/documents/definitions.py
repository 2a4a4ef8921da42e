"""Finds the classes and functions of source code: Python with `ast`, and other languages by their indentation."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_PYTHON_EXTENSIONS = ("py", "pyi")
# A syntax tree takes about 100 times the memory of its source.
_MAX_PARSED_CHARACTERS = 2_000_000
_MAX_DECLARATION_CHARACTERS = 300
_MAX_NESTING_DEPTH = 4

_CONTAINER_KEYWORDS = "class|struct|interface|trait|impl|module|defmodule|namespace|object|protocol|extension|record"
_OTHER_KEYWORDS = "def|defp|defn|defun|fn|fun|func|function|sub|proc|enum|union|type|message|service|mod"
_NAME = r"(?P<name>[^\W\d][\w$]*+(?:(?:\.|::)~?[\w$]++)*+[?!]?)"
_DECLARATION_PATTERNS = [
    # A method in Go, whose receiver qualifies its name.
    re.compile(rf"func \((?:\w+ )?\*?(?P<owner>\w+)[^)]*\) {_NAME}"),
    # A keyword and a name, after any modifiers. The name must not be a C function's return type.
    re.compile(
        rf"\(?(?:[a-z]+(?:\(\w+\))? )*?(?:(?P<container>{_CONTAINER_KEYWORDS})|{_OTHER_KEYWORDS})\*?(?:<[^>]*>)? +"
        rf"(?:class |[\w:<>]+ for )?{_NAME}(?! \**\w+\()"
    ),
    # A function that is assigned to a name.
    re.compile(rf"(?:[a-z]+ )*{_NAME}(?:(?:: [^=]+)? (?:=|<-)|:) (?:async )?(?:function\b|(?:\(.*\)[^=]*|\w+ )=>|\($)"),
    # A name and parameters, after any modifiers and types, as in C, Java and the methods of JavaScript.
    re.compile(
        r"(?!(?:if|else|for|foreach|while|do|switch|match|try|catch|return|new|await|with|using|import|const|var)\b)"
        rf"(?:[\w<>\[\],.:*&?]++ )*[*&]*{_NAME}(?:<[^>]*>)? ?\((?![\"'`])(?!.*;$)"
    ),
]
# Comments, decorators, attributes and a return type on its own line, which belong to the definition below them.
_PREAMBLE_PATTERN = re.compile(r"[#@*;%]|//|/\*|--|\[\w.*\]$|template\b|\w[\w *]*$")
# Lines that are not indented, although they are in a body: brackets, labels and preprocessor directives.
_CONTINUATION_PATTERN = re.compile(r"[{})\]]|end\b|(?:where|rescue|ensure)\b|\w+:$|#(?:if|el|endif)")
_CLOSING_PATTERN = re.compile(r"(?:\}[^{]*|end)$")


class Segment(NamedTuple):
    """A range of characters, and the qualified name of the innermost definition that contains it, or ""."""

    start: int
    end: int
    name: str


class _Definition(NamedTuple):
    """`end_line` is exclusive, and lines count from 0."""

    name: str
    start_line: int
    end_line: int


def split_at_definitions(text: str, language: str) -> list[Segment]:
    """Return consecutive segments that cover `text`. A function is one segment, with its comments and inner functions.

    Args:
        text: The source code.
        language: The extension of its file, without the dot.
    """
    lines = text.split("\n")
    tree = _parse_python(text) if language in _PYTHON_EXTENSIONS else None
    definitions = _find_python_definitions(tree.body) if tree else _find_indented_definitions(lines, 0, len(lines))
    names = [""] * len(lines)
    for name, start_line, end_line in definitions:  # A class precedes its members, which overwrite its name.
        owner = names[start_line]
        while start_line and names[start_line - 1] == owner and _PREAMBLE_PATTERN.match(lines[start_line - 1].strip()):
            start_line -= 1
        names[start_line:end_line] = [name] * (end_line - start_line)

    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    starts: list[tuple[int, str]] = []
    line_count = 0
    for index, (line, name) in enumerate(zip(lines, names, strict=True)):
        # Blank lines and closing brackets would make useless segments.
        if not line.strip(" \t{}(),;") or line.strip() in ("end", "#endif"):
            continue
        if starts and line_count == 1 and name.startswith(f"{starts[-1][1]}."):
            starts[-1] = (starts[-1][0], name)  # So would the first line of a class, on its own.
        elif not starts or name != starts[-1][1]:
            starts.append((offsets[index] if starts else 0, name))
            line_count = 0
        line_count += 1
    starts = starts or [(0, "")]
    ends = [start for start, _ in starts[1:]] + [len(text)]
    return [Segment(start, end, name) for (start, name), end in zip(starts, ends, strict=True)]


def _parse_python(text: str) -> ast.Module | None:
    """Return None for code that this version of Python cannot parse."""
    if len(text) > _MAX_PARSED_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return ast.parse(text.replace("\r", " "))  # The parser would count a carriage return as a line.
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def _find_python_definitions(nodes: Iterable[ast.AST], prefix: str = "") -> Iterator[_Definition]:
    for node in nodes:
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min(item.lineno for item in [node, *node.decorator_list])
            yield _Definition(prefix + node.name, first_line - 1, node.end_lineno or node.lineno)
            if isinstance(node, ast.ClassDef):
                yield from _find_python_definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _find_python_definitions(ast.iter_child_nodes(node), prefix)


def _find_indented_definitions(
    lines: Sequence[str], index: int, end_line: int, prefix: str = "", depth: int = 0
) -> Iterator[_Definition]:
    """Yield the declarations in `lines[index:end_line]`, each with the lines that are indented under it."""
    while index < end_line:
        start_line, declaration = index, lines[index].strip()[:_MAX_DECLARATION_CHARACTERS]
        index += 1
        match = next(filter(None, (pattern.match(declaration) for pattern in _DECLARATION_PATTERNS)), None)
        if match is None or declaration.startswith("*"):  # A line of a comment.
            continue
        index = _find_body_end(lines, start_line, end_line)
        if index == start_line + 1 and not declaration.endswith("}"):  # It has no body, so it is a call or a prototype.
            continue
        groups = match.groupdict()
        name = prefix + ".".join(filter(None, [groups.get("owner"), groups["name"]]))
        yield _Definition(name, start_line, index)
        if groups.get("container") and depth < _MAX_NESTING_DEPTH:
            yield from _find_indented_definitions(lines, start_line + 1, index, f"{name}.", depth + 1)


def _find_body_end(lines: Sequence[str], start_line: int, max_end_line: int) -> int:
    """Return the line after the body of the declaration at `start_line`."""
    indentation = len(lines[start_line]) - len(lines[start_line].lstrip())
    end_line = start_line + 1
    for index in range(end_line, max_end_line):
        content = lines[index].lstrip()
        if not content:
            continue
        relative_indentation = len(lines[index]) - len(content) - indentation
        content = content.rstrip()[:_MAX_DECLARATION_CHARACTERS]
        is_closing = relative_indentation <= 0 and _CLOSING_PATTERN.match(content)
        if relative_indentation <= 0 and not _CONTINUATION_PATTERN.match(content):
            break
        if is_closing:
            return index + 1 if relative_indentation == 0 else end_line
        end_line = index + 1
    return end_line
