"""Parses an OpenDocument package, and converts its visible content to HTML."""

from collections import defaultdict
from functools import cache

from lxml import etree

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.archive import Archive, resolve_part_name
from rag_tools.documents.readers.common.equations import linearize_mathml
from rag_tools.documents.readers.common.html_writer import format_run, wrap_element
from rag_tools.documents.readers.common.list_numbers import ListCounter, format_list_number
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.errors import ReadError

_MANIFEST_PART = "META-INF/manifest.xml"
# Comments, tracked deletions, phonetic guides, cached numbers, embedded data and the templates of indexes.
_UNDISPLAYED_NAMES = frozenset(
    """annotation tracked-changes ruby-text note-citation number binary-data forms scripts page-number
    table-of-content-source alphabetical-index-source""".split()  # noqa: SIM905
)
_MARKUP_BY_NAME = {"s": " ", "tab": " ", "line-break": "<br>"}
_MAX_INHERITANCE_DEPTH = 32
_MAX_LIST_LEVEL = 9
_MAX_REPEATED_CELLS = 64


def parse_count(element: etree._Element | None, name: str, default: int = 1) -> int:
    """Return the integer attribute `name`, or `default`."""
    value = get_attribute(element, name)
    return int(value[:9]) if value.isdecimal() else default


class Content:
    """The body of one document, with its styles.

    Attributes:
        body: The child of `office:body`, whose name is the kind of document.
        master_pages: The page templates, which hold the headers and footers.
    """

    def __init__(self, archive: Archive) -> None:
        if _MANIFEST_PART in archive and archive.parse_xml(_MANIFEST_PART).find(".//{*}encryption-data") is not None:
            raise ReadError(limits.PASSWORD_MESSAGE)
        self._archive = archive
        roots = [archive.parse_xml(part) for part in ("styles.xml", "content.xml") if part in archive]
        body = roots[-1].find("{*}body/*") if roots else None
        if body is None:
            raise ReadError("damaged, or not the format that its name says: it holds no document")
        self.body = body
        self.master_pages = list(roots[0].iter("{*}master-page"))
        self._styles: dict[str, etree._Element] = {}
        self._list_styles: dict[str | None, etree._Element] = {}
        for element in (style for root in roots for group in root if group is not body.getparent() for style in group):
            if (kind := get_local_name(element)) == "style":
                self._styles[get_attribute(element, "name")] = element
            elif kind in ("list-style", "outline-style"):
                self._list_styles[get_attribute(element, "name") if kind == "list-style" else None] = element
        self._resolve_style = cache(self._collect_style_properties)
        self._counters: defaultdict[str | None, ListCounter] = defaultdict(ListCounter)
        self._anchored_blocks: list[str] = []

    def get_properties(self, element: etree._Element) -> dict[str, str]:
        """Return the properties of the style of `element`, by local name."""
        return self._resolve_style(get_attribute(element, "style-name"))

    def is_hidden(self, element: etree._Element) -> bool:
        """Return whether an attribute or the style of `element` hides it."""
        properties = self.get_properties(element)
        return (
            properties.get("display") in ("none", "false")
            or properties.get("visibility") == "hidden"
            or get_attribute(element, "display") == "none"
            or get_attribute(element, "is-hidden") == "true"
        )

    def convert_children(self, parent: etree._Element) -> str:
        """Return the content of `parent` as HTML."""
        fragments = [_format_text(parent.text)]
        for child in parent:
            fragments += [self.convert_element(child), _format_text(child.tail)]
        return "".join(fragments)

    def convert_element(self, element: etree._Element) -> str:
        """Return `element` as HTML, or "" if it is not displayed."""
        name = get_local_name(element)
        if name in _UNDISPLAYED_NAMES or not isinstance(element.tag, str) or self.is_hidden(element):
            return ""
        match name:
            case "p" | "h":
                return self._convert_paragraph(element)
            case "span":
                return self._convert_formatted_text(element)
            case "a":
                return wrap_element("a", self.convert_children(element), href=get_attribute(element, "href"))
            case "table" | "table-row":
                return wrap_element("table" if name == "table" else "tr", self.convert_children(element))
            case "table-header-rows":
                return wrap_element("thead", self.convert_children(element))
            case "table-cell":
                spans = {"colspan": "number-columns-spanned", "rowspan": "number-rows-spanned"}
                attributes = {key: parse_count(element, source) for key, source in spans.items()}
                repeat_count = min(parse_count(element, "number-columns-repeated"), _MAX_REPEATED_CELLS)
                return wrap_element("td", self.convert_children(element), **attributes) * repeat_count
            case "covered-table-cell":
                return ""
            case "object":
                return self._convert_equation(element)
            case "note" | "text-box" | "custom-shape" | "desc" if (
                next(element.iterancestors("{*}p", "{*}h"), None) is not None
            ):
                content = self.convert_children(element)
                if name == "note":
                    content = content.replace(
                        "<div>", f"<div>{format_run(get_attribute(element, 'note-class').capitalize())}: ", 1
                    )
                self._anchored_blocks.append(wrap_element("div", content))
                return ""
        return _MARKUP_BY_NAME.get(name) or self.convert_children(element)

    def _collect_style_properties(self, style_name: str) -> dict[str, str]:
        properties: dict[str, str] = {}
        for _ in range(_MAX_INHERITANCE_DEPTH):
            if (style := self._styles.get(style_name)) is None:
                break
            properties = {key.rpartition("}")[2]: value for group in style for key, value in group.items()} | properties
            style_name = get_attribute(style, "parent-style-name")
            if style_name == "Title":
                properties["is-title"] = "true"
        return properties

    def _convert_paragraph(self, paragraph: etree._Element) -> str:
        if any(get_attribute(field, "is-hidden") == "true" for field in paragraph.iterchildren("{*}hidden-paragraph")):
            return ""
        outer_blocks, self._anchored_blocks = self._anchored_blocks, []
        number = self._count_paragraph(paragraph)
        content = self._convert_formatted_text(paragraph)
        is_title = get_attribute(paragraph, "style-name") == "Title" or "is-title" in self.get_properties(paragraph)
        level = min(parse_count(paragraph, "outline-level"), 6) if get_local_name(paragraph) == "h" else int(is_title)
        markup = wrap_element(f"h{level}" if level else "div", f"{format_run(number)} {content}") if content else ""
        anchored_blocks, self._anchored_blocks = self._anchored_blocks, outer_blocks
        return markup + "".join(anchored_blocks)

    def _convert_formatted_text(self, element: etree._Element) -> str:
        markup, properties = self.convert_children(element), self.get_properties(element)
        position = properties.get("text-position", "0").partition(" ")[0].removesuffix("%")
        if markup and position.strip("0."):
            markup = wrap_element("sub" if position == "sub" or position.startswith("-") else "sup", markup)
        return (
            wrap_element("s", markup)
            if markup and properties.get("text-line-through-style", "none") != "none"
            else markup
        )

    def _count_paragraph(self, paragraph: etree._Element) -> str:
        """Return the displayed number of a heading, or of the first paragraph of a list item, or ""."""
        lists = list(paragraph.iterancestors("{*}list"))
        item = paragraph.getparent()
        if not lists:
            is_numbered = get_local_name(paragraph) == "h" and get_attribute(paragraph, "is-list-header") != "true"
            return self._count_item(None, parse_count(paragraph, "outline-level") - 1, paragraph) if is_numbered else ""
        if item is None or get_local_name(item) != "list-item" or item[0] is not paragraph:
            return ""
        style_name = get_attribute(lists[-1], "style-name")
        is_continued = get_attribute(lists[-1], "continue-numbering") == "true" or get_attribute(
            lists[-1], "continue-list"
        )
        if not is_continued and next(lists[-1].iter("{*}p", "{*}h")) is paragraph:
            self._counters.pop(style_name, None)
        return self._count_item(style_name, len(lists) - 1, item)

    def _count_item(self, style_name: str | None, level: int, item: etree._Element) -> str:
        levels = {parse_count(entry, "level") - 1: entry for entry in self._list_styles.get(style_name, ())}
        if level not in levels or not 0 <= level <= _MAX_LIST_LEVEL:
            return ""
        starts = {index: parse_count(entry, "start-value") for index, entry in levels.items()}
        restart_at = parse_count(item, "start-value") if get_attribute(item, "start-value") else None
        numbers = self._counters[style_name].advance(level, starts, restart_at)
        if not get_attribute(levels[level], "num-format"):
            return ""
        shown_levels = range(max(level + 1 - parse_count(levels[level], "display-levels"), 0), level + 1)
        styles = {index: get_attribute(levels.get(index), "num-format") for index in shown_levels}
        number = ".".join(format_list_number(numbers[index], style) for index, style in styles.items() if style)
        return get_attribute(levels[level], "num-prefix") + number + get_attribute(levels[level], "num-suffix")

    def _convert_equation(self, element: etree._Element) -> str:
        part = resolve_part_name("", f"{get_attribute(element, 'href')}/content.xml")
        is_embedded = part != "content.xml" and part in self._archive
        root = self._archive.parse_xml(part) if is_embedded else next(iter(element), element)
        if get_local_name(root) != "math":
            return ""
        for descendant in root.iter("*"):
            descendant.tag = get_local_name(descendant)
        return format_run(linearize_mathml(root))


def _format_text(text: str | None) -> str:
    return format_run(text.replace("\n", " ")) if text else ""
