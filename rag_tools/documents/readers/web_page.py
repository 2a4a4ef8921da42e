"""Removes the parts of a web page that are not its content: menus, banners, footers and sidebars."""

import re

from lxml import etree

_NAVIGATION_ROLES = frozenset(["navigation", "menu", "menubar", "search"])
_PERIPHERAL_TAGS = frozenset(["header", "footer", "aside", "menu"])
_PERIPHERAL_NAME_PATTERN = re.compile(
    r"(?<![a-z])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|header|footer|banner|contentinfo|pagination)(?![a-z])",
    re.IGNORECASE,
)
_MIN_MENU_LINK_COUNT = 2
_MIN_MENU_LINK_FRACTION = 0.6
_MIN_MAIN_TEXT_FRACTION = 0.3


def remove_page_navigation(root: etree._Element) -> None:
    """Remove the menus under `root` and, if it marks its main content, everything outside that."""
    main_elements = []
    for element in list(root.iter("main", "div", "ul", "ol", "section", "article", "table", "form", *_PERIPHERAL_TAGS)):
        if element.tag == "main" or element.get("role") == "main":
            main_elements.append(element)
        elif element.get("role") in _NAVIGATION_ROLES or (_is_peripheral(element) and _is_menu(element)):
            element.clear(keep_tail=True)
    # Some pages mark only a banner as their main content.
    if main_elements and _count_characters(main_elements[0]) > _MIN_MAIN_TEXT_FRACTION * _count_characters(root):
        _remove_surroundings(root, main_elements)


def _is_peripheral(element: etree._Element) -> bool:
    names = f"{element.get('class', '')} {element.get('id', '')} {element.get('role', '')}"
    return element.tag in _PERIPHERAL_TAGS or _PERIPHERAL_NAME_PATTERN.search(names) is not None


def _is_menu(element: etree._Element) -> bool:
    """Return whether `element` is mostly links. A wrapper around the content may have a class such as "has-menu"."""
    links = list(element.iter("a"))
    return (
        len(links) >= _MIN_MENU_LINK_COUNT
        and next(element.iter("main", "article", "h1"), None) is None
        and sum(map(_count_characters, links)) >= _MIN_MENU_LINK_FRACTION * _count_characters(element)
    )


def _count_characters(element: etree._Element) -> int:
    return len("".join(etree.tostring(element, method="text", encoding="unicode", with_tail=False).split()))


def _remove_surroundings(root: etree._Element, main_elements: list[etree._Element]) -> None:
    """Keep the main elements, any articles, and the page's heading if it is outside them."""
    has_heading = any(next(element.iter("h1"), None) is not None for element in main_elements)
    kept_elements = {*main_elements, *root.iter("article"), *([] if has_heading else list(root.iter("h1"))[:1])}
    ancestors = {ancestor for element in kept_elements for ancestor in element.iterancestors()}
    pending_elements = [root] if root not in kept_elements else []
    while pending_elements:
        parent = pending_elements.pop()
        parent.text = None
        for child in parent:
            child.tail = None
            if child in kept_elements:
                continue
            if child in ancestors:
                pending_elements.append(child)
            else:
                child.clear()
