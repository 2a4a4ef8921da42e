"""Writes the character formatting that changes meaning as plain text: 10^5, x_i and ~~30~~.

A reader wraps each formatted run in marker characters, and `Outline` renders them. Rendering is a separate step because
it depends on the neighboring text, and because editors split one formatted word into several runs.
"""

import re
from enum import Enum


class Formatting(Enum):
    """A kind of formatting. Its value holds the start and end markers, which are Unicode noncharacters."""

    STRIKETHROUGH = "\ufdd0\ufdd1"
    SUPERSCRIPT = "\ufdd2\ufdd3"
    SUBSCRIPT = "\ufdd4\ufdd5"

    def mark_text(self, text: str) -> str:
        """Wrap `text` in this formatting's markers."""
        return text and f"{self.value[0]}{text}{self.value[1]}"


_MARKER_PATTERN = re.compile("[\ufdd0-\ufdd5]")
_ADJACENT_RUNS_PATTERN = re.compile("\ufdd1(\\s*)\ufdd0")
_STRIKETHROUGH_PATTERN = re.compile("\ufdd0([^\ufdd0\ufdd1]*)\ufdd1")
_INNERMOST_SCRIPT_PATTERN = re.compile("\ufdd2([^\ufdd2-\ufdd5]*)\ufdd3|\ufdd4([^\ufdd2-\ufdd5]*)\ufdd5")
_FRACTION_PATTERN = re.compile("(\\d?)\ufdd2(\\d+)\ufdd3[/⁄]\ufdd4(\\d+)\ufdd5")
_WHOLE_PRICE_PATTERN = re.compile(r"[$€£] ?[\d,]+$")
_ORDINAL_SUFFIX_PATTERN = re.compile("st|nd|rd|th|er|re|ère|ème|e|o|a|º|ª", re.IGNORECASE)
# Such as [1], (a), * or ®, which cannot be mistaken for part of a value.
_REFERENCE_PATTERN = re.compile(r"\[.*\]|\([a-h]\)|[\W_]*")
_SIMPLE_OPERAND_PATTERN = re.compile(r"[-−–+]?\w+(?:[.,]\d+)*|\([^()]*\)|.")


def mark_run(text: str, *, is_struck: bool, script: Formatting | None) -> str:
    """Mark a run of text. `script` is `SUPERSCRIPT`, `SUBSCRIPT` or None."""
    text = script.mark_text(text) if script else text
    return Formatting.STRIKETHROUGH.mark_text(text) if is_struck else text


def render_formatting(text: str) -> str:
    """Replace the markers in `text` with plain-text notation."""
    if text.isascii() or not _MARKER_PATTERN.search(text):
        return text
    text = _ADJACENT_RUNS_PATTERN.sub(r"\1", text).replace("\ufdd3\ufdd2", "").replace("\ufdd5\ufdd4", "")
    text = _FRACTION_PATTERN.sub(lambda match: f"{match[1] and match[1] + ' '}{match[2]}/{match[3]}", text)
    match_count = 1
    while match_count:
        text, match_count = _INNERMOST_SCRIPT_PATTERN.subn(_render_script, text)
    return _MARKER_PATTERN.sub("", _STRIKETHROUGH_PATTERN.sub(_render_strikethrough, text))


def parenthesize_operand(text: str) -> str:
    """Parenthesize `text` unless it is a single number, name or symbol."""
    return text if not text or _SIMPLE_OPERAND_PATTERN.fullmatch(text) else f"({text})"


def _render_strikethrough(match: re.Match[str]) -> str:
    content = match[1].strip()
    return match[1].replace(content, f"~~{content}~~", 1) if content else match[1]


def _render_script(match: re.Match[str]) -> str:
    # Not Unicode superscripts: NFKC normalization, which tokenizers apply, turns 10⁵ back into 105.
    is_superscript = match[1] is not None
    text = match[1] if is_superscript else match[2]
    content = text.strip()
    previous, following = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    if _REFERENCE_PATTERN.fullmatch(content):
        return text
    if is_superscript and previous.isdigit() and _ORDINAL_SUFFIX_PATTERN.fullmatch(content):
        return text
    is_cents = is_superscript and len(content) == 2 and content.isdecimal()
    if is_cents and _WHOLE_PRICE_PATTERN.search(match.string, max(match.start() - 20, 0), match.start()):
        return f".{text.lstrip()}"
    if not is_superscript and previous.isalpha() and content.isdigit() and not following.isdigit():
        return text  # CO2, as people type it in a query.
    needs_delimiter = following.isalnum() and not text[-1].isspace()
    operand = f"({content})" if needs_delimiter else parenthesize_operand(content)
    return ("^" if is_superscript else "_") + operand + text[len(text.rstrip()) :]
