"""Renders untrusted Markdown as HTML that runs no script and loads nothing."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from rag_tools._internal.unicode import replace_lone_surrogates
from rag_tools.tools.citations.markers import find_citations
from rag_tools.tools.passage import Passage

# Citations are found in the whole text, but an inline rule sees only one block. This noncharacter tags them for it.
_CITATION_TAG = "\ufdd0"
_TAGGED_CITATION_PATTERN = re.compile(rf"\[{_CITATION_TAG}(\d+)\]")
_LINK_SCHEMES = ("http://", "https://", "mailto:")


def render_markdown(text: str, sources: Sequence[Passage] = ()) -> str:
    """Return the HTML for `text`, in which a citation of `sources[n - 1]` is a link with `data-number="n"`.

    Raw HTML is escaped, an image becomes its alternative text, and only web and mail links are kept.
    """
    text = text.replace(_CITATION_TAG, "")
    parts, position = [], 0
    for citation in find_citations(text, sources):
        parts.append(text[position : citation.start])
        parts += [
            f"[{_CITATION_TAG}{number}]" if number <= len(sources) else f"[{number}]" for number in citation.numbers
        ]
        position = citation.end
    html: str = _parser.render("".join(parts) + text[position:], {"sources": sources})
    return replace_lone_surrogates(html.replace(_CITATION_TAG, ""))


def _parse_citation(state: StateInline, silent: bool) -> bool:
    if not (match := _TAGGED_CITATION_PATTERN.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("citation", "", 0).content = match[1]
    state.pos = match.end()
    return True


def _render_citation(renderer: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    number = int(tokens[index].content)
    label = escape(f"Source {number}: {env['sources'][number - 1].citation}")
    return f'<a class="citation" href="#" data-number="{number}" title="{label}" aria-label="{label}">{number}</a>'


def _render_image(renderer: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    return escape(f"[image: {tokens[index].content}]" if tokens[index].content else "[image]")


def _render_link(renderer: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    url = escape(str(tokens[index].attrs["href"]))
    if not url.lower().startswith(_LINK_SCHEMES):
        return "<a>"
    return f'<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">'


_parser = MarkdownIt("js-default", {"html": False})
_parser.inline.ruler.before("link", "citation", _parse_citation)
_parser.add_render_rule("citation", _render_citation)
_parser.add_render_rule("image", _render_image)
_parser.add_render_rule("link_open", _render_link)
