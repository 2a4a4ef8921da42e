"""Computes the CSS properties that decide whether HTML text is visible, struck out, raised or lowered."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from lxml import etree

Style = dict[str, str]
"""Property values by property name, in lower case."""

# A stylesheet or style attribute without any of these values cannot change the extracted text, and is not parsed.
_RELEVANT_VALUE_PATTERN = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*(?:hidden|collapse)|line-through|vertical-align\s*:\s*su"
    r"|opacity\s*:\s*[0.]+(?![\d.])",
    re.IGNORECASE,
)
_ANIMATION_PROPERTIES = frozenset(
    ["animation", "animation-name", "transform", "transition", "transition-duration", "will-change"]
)
_PROPERTIES = _ANIMATION_PROPERTIES.union(
    ["display", "visibility", "opacity", "text-decoration", "text-decoration-line", "vertical-align"]
)
_REQUIRED_CLASS_PATTERN = re.compile(r"\.([\w-]+)")
_INLINE_SPECIFICITY = (1_000, 0, 0)


class _Declaration(NamedTuple):
    name: str
    value: str
    is_important: bool


class _Rule(NamedTuple):
    selector: str
    declarations: tuple[_Declaration, ...]


def compute_styles(root: etree._Element, stylesheets: Iterable[str]) -> dict[etree._Element, Style]:
    """Apply the cascade of `stylesheets`, style attributes and the hidden attribute to the elements under `root`."""
    stylesheet = "\n".join(stylesheets)
    styled_elements = root.xpath("descendant-or-self::*[@style]")
    hidden_elements = root.xpath("descendant-or-self::*[@hidden and @hidden != 'until-found']")
    rules = _parse_stylesheet(stylesheet) if _RELEVANT_VALUE_PATTERN.search(stylesheet) else ()

    matches: defaultdict[etree._Element, list[tuple[tuple[int, int, int], _Declaration]]] = defaultdict(list)
    for element in hidden_elements:
        matches[element].append(((0, 0, 0), _Declaration("display", "none", is_important=True)))
    for element, specificity, rule in _match_rules(root, rules):
        matches[element] += ((specificity, declaration) for declaration in rule.declarations)
    for element in styled_elements:
        if element in matches or _RELEVANT_VALUE_PATTERN.search(element.get("style")):
            matches[element] += ((_INLINE_SPECIFICITY, item) for item in _parse_declarations(element.get("style")))
    # The sort is stable, so among equal priorities the last declaration wins.
    return {
        element: {item.name: item.value for _, item in sorted(items, key=lambda pair: (pair[1].is_important, pair[0]))}
        for element, items in matches.items()
    }


def is_permanently_transparent(element: etree._Element, style: Style) -> bool:
    """Return whether `element` has opacity 0 and no sign of a fade-in, which also starts at opacity 0."""
    if style.get("opacity") != "0" or any(style.get(name, "none") != "none" for name in _ANIMATION_PROPERTIES):
        return False
    # Animation scripts select their elements by data attributes.
    return not any(name.startswith("data-") for name in map(str, element.attrib))


def _match_rules(
    root: etree._Element, rules: tuple[_Rule, ...]
) -> Iterator[tuple[etree._Element, tuple[int, int, int], _Rule]]:
    if not rules:
        return
    import cssselect

    translator = cssselect.HTMLTranslator()
    class_names = {name for value in root.xpath("//@class") for name in value.split()}
    for rule in rules:
        # Most rules of a site's stylesheet name a class that the page does not use. This avoids their XPath queries.
        is_plain = not any(character in rule.selector for character in "([\\")
        if is_plain and not class_names.issuperset(_REQUIRED_CLASS_PATTERN.findall(rule.selector)):
            continue
        try:
            (selector,) = cssselect.parse(rule.selector)
            elements = [] if selector.pseudo_element else root.xpath(translator.selector_to_xpath(selector))
        except cssselect.SelectorError, etree.XPathError, ValueError:
            continue  # Browsers also ignore a selector that they do not support.
        yield from ((element, selector.specificity(), rule) for element in elements)


@lru_cache(4)  # The chapters of a book share their stylesheets.
def _parse_stylesheet(stylesheet: str) -> tuple[_Rule, ...]:
    return tuple(_parse_rules(stylesheet, is_conditional=False))


def _parse_rules(source: Any, *, is_conditional: bool) -> Iterator[_Rule]:
    import tinycss2

    for node in tinycss2.parse_stylesheet(source, skip_comments=True, skip_whitespace=True):
        if node.type == "at-rule" and node.content and node.lower_at_keyword in ("media", "supports", "layer"):
            condition = "all" if node.lower_at_keyword == "layer" else tinycss2.serialize(node.prelude).strip().lower()
            if condition != "print":
                yield from _parse_rules(
                    node.content, is_conditional=is_conditional or condition not in ("all", "screen")
                )
        elif node.type == "qualified-rule":
            # Text that is visible at some screen size counts as visible.
            declarations = tuple(
                declaration
                for declaration in _parse_declarations(node.content)
                if not (is_conditional and declaration.value in ("none", "hidden", "collapse", "0"))
            )
            if declarations:
                token_texts = (token.serialize() for token in node.prelude)
                selectors = "".join("\0" if text == "," else text for text in token_texts).split("\0")
                yield from (_Rule(selector.strip(), declarations) for selector in selectors)


def _parse_declarations(source: Any) -> Iterator[_Declaration]:
    import tinycss2

    for node in tinycss2.parse_blocks_contents(source, skip_comments=True, skip_whitespace=True):
        if node.type == "declaration" and node.lower_name in _PROPERTIES:
            value = " ".join(token.lower_value for token in node.value if isinstance(token, tinycss2.ast.IdentToken))
            if node.lower_name == "opacity":
                value = "0" if any(getattr(token, "value", None) == 0 for token in node.value) else "1"
            yield _Declaration(node.lower_name.removesuffix("-line"), value, node.important)
