"""Locates the code in Markdown that a model wrote."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Neither a word character nor whitespace, so a citation may follow it directly.
_MASK_CHARACTER = "\ufffc"
_LINE_PATTERN = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
# markdown-it reports no offsets for inline tokens, so code spans are matched here.
_CODE_SPAN_PATTERN = re.compile(r"(?<![`\\])(`++).+?(?<!`)\1(?!`)|<code>(?:(?!<code>).)*?</code>", re.DOTALL)


def mask_code(text: str) -> str:
    """Return `text` with each character of its code blocks and code spans replaced, so that offsets are preserved."""
    lines = _LINE_PATTERN.findall(text)
    for token in _get_block_parser().parse(text):
        if token.map is None or token.type not in ("fence", "code_block", "inline"):
            continue
        start, end = token.map
        block = "".join(lines[start:end])
        if token.type == "inline":
            masked = _CODE_SPAN_PATTERN.sub(lambda match: _MASK_CHARACTER * len(match[0]), block)
        else:
            masked = _MASK_CHARACTER * len(block)
        lines[start:end] = [masked, *[""] * (end - start - 1)]
    return "".join(lines)


@cache
def _get_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
