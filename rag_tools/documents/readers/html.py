"""Reads the visible text of HTML, without scripts, styles and navigation."""

import re
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path

from lxml import etree

from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.css import Style, compute_styles, is_permanently_transparent
from rag_tools.documents.readers.common.decoding import read_text, sanitize_text
from rag_tools.documents.readers.common.equations import linearize_mathml
from rag_tools.documents.readers.common.formatting import Formatting
from rag_tools.documents.readers.common.links import LINK_START, format_link_end
from rag_tools.documents.readers.common.list_numbers import format_list_number
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.common.tables import MAX_SPAN, Row, format_table, is_amount, set_cell
from rag_tools.documents.readers.web_page import remove_page_navigation

_LEVEL_BY_HEADING_TAG = {f"h{level}": level for level in range(1, 7)}
_IGNORED_TAGS = frozenset(["script", "style", "template", "title", "nav", "iframe", "datalist", "rp", "rt"])
_BLOCK_TAGS = frozenset(
    """address article aside blockquote caption center details div dl fieldset figcaption figure footer form header
    hr legend main ol p pre section summary table tr ul""".split()  # noqa: SIM905
).union(_LEVEL_BY_HEADING_TAG)
_LINE_BREAK = "\0"  # Never in the parser's output, and not collapsed with whitespace.
_LIST_MARKER_END = "\ufdd9"  # A noncharacter. A line that ends with it has only the marker of a list item.
_LIST_MARKER_ATTRIBUTE = "{rag-tools}marker"  # The HTML parser never produces a namespace.
_PREFIX_BY_TAG = dict.fromkeys(["br", "dt", "dd"], _LINE_BREAK) | dict.fromkeys(
    ["td", "th", "option", "button", "label", "text"], " "
)
_DEFAULT_STYLE_BY_TAG = {
    "sup": {"vertical-align": "super"},
    "sub": {"vertical-align": "sub"},
    **{tag: {"text-decoration": "line-through"} for tag in ("s", "strike", "del")},
}
_SCRIPT_BY_ALIGNMENT = {"super": Formatting.SUPERSCRIPT, "sub": Formatting.SUBSCRIPT}
_STYLE_BY_CSS_TYPE = {"lower-alpha": "a", "upper-alpha": "A", "lower-roman": "i", "upper-roman": "I"}
_LIST_STYLE_PATTERN = re.compile("|".join(_STYLE_BY_CSS_TYPE))
_CDATA_PATTERN = re.compile(r"<!--.*?-->|<(script|style)\b[^>]*(?<!/)>.*?</\1|<!\[CDATA\[(.*?)\]\]>", re.DOTALL)


def read_html(path: Path) -> FileText:
    """Return the page's sections, split at its headings."""
    outline = Outline()
    title = add_html(read_text(path, outline.add_warning), outline, is_web_page=True)
    return outline.build_file_text(title)


def add_html(
    markup: str, outline: Outline, load_stylesheet: Callable[[str], str] = lambda url: "", *, is_web_page: bool = False
) -> str:
    """Add a page to `outline` and return its title.

    `load_stylesheet` returns the CSS of a linked stylesheet. If `is_web_page`, only the main content is added.
    """
    root = _parse_html(markup)
    if root is None:
        return ""
    title = root.findtext("head/title") or ""
    stylesheets = list(_collect_stylesheets(root, load_stylesheet))
    for tree in (root, *root.itersiblings()):  # Content after </html> gets a root of its own.
        _apply_styles(tree, compute_styles(tree, stylesheets))
        etree.strip_elements(tree, *_IGNORED_TAGS, with_tail=False)
        if is_web_page:
            remove_page_navigation(tree)
        _number_list_items(tree)
        _mark_links(tree)
        _add_blocks(tree, outline)
    return title


def convert_html_to_text(markup: str) -> str:
    """Return the text of an HTML fragment. Its headings become paragraphs."""
    outline = Outline()
    add_html(markup, outline)
    return "\n\n".join(section.text for section in outline.build_file_text().sections)


def is_hidden_start_tag(start_tag: str) -> bool:
    """Return whether the attributes of `start_tag` hide its element."""
    root = _parse_html(start_tag)
    return root is not None and any(_is_hidden(element, style) for element, style in compute_styles(root, []).items())


def _parse_html(markup: str) -> etree._Element | None:
    if "<![CDATA[" in markup:  # It is text in XHTML, but an HTML parser takes it for a comment.
        markup = _CDATA_PATTERN.sub(lambda match: match[0] if match[2] is None else escape(match[2]), markup)
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(markup.encode("utf-8", "replace"), parser) if markup.strip() else None
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):
        raise limits.build_nesting_error(limits.MAX_HTML_NESTING_DEPTH)
    return root


def _collect_stylesheets(root: etree._Element, load_stylesheet: Callable[[str], str]) -> Iterator[str]:
    for element in root.iter("style", "link"):
        is_inactive = next(element.iterancestors("noscript", "template"), None) is not None
        if is_inactive or element.get("media", "all").lower() not in ("all", "screen", ""):
            continue
        if element.tag == "style":
            yield (element.text or "").replace("<![CDATA[", "").replace("]]>", "")
        elif element.get("rel", "").lower() == "stylesheet":
            yield load_stylesheet(element.get("href", ""))


def _is_hidden(element: etree._Element, style: Style) -> bool:
    # A script reveals a hidden body once the page has loaded, and a tab panel when its tab is selected.
    if element.tag in ("html", "body") or element.get("role") == "tabpanel":
        return False
    if element.tag == "dialog" and element.get("open") is None:
        return True
    if style.get("display") == "none" or style.get("visibility") in ("hidden", "collapse"):
        return True
    return is_permanently_transparent(element, style)


def _apply_styles(root: etree._Element, styles: dict[etree._Element, Style]) -> None:
    """Remove hidden elements, replace equations with their text, and mark formatted text."""
    for element in root.iter(*_DEFAULT_STYLE_BY_TAG):
        # The tag wins, because CSS resets set `vertical-align: baseline` and then position the text another way.
        styles[element] = styles.get(element, {}) | _DEFAULT_STYLE_BY_TAG[str(element.tag)]
    for element in root.iter("dialog"):
        styles.setdefault(element, {})
    for element, style in styles.items():
        if _is_hidden(element, style):
            element.clear(keep_tail=True)
            if style.get("display") == "none":  # Otherwise it keeps its position, such as its table column.
                element.tag = "template"
    for equation in list(root.iter("math", "m:math", "mml:math")):
        text = linearize_mathml(equation)
        equation.clear(keep_tail=True)
        equation.text = _make_xml_safe(text)
    for element, style in styles.items():
        script = _SCRIPT_BY_ALIGNMENT.get(style.get("vertical-align", ""))
        if script and element.tag not in _BLOCK_TAGS and element.tag not in ("td", "th", "img"):
            _mark_element(element, script)
    for element, style in styles.items():
        if "line-through" in style.get("text-decoration", ""):
            _mark_text_nodes(element, Formatting.STRIKETHROUGH)


def _number_list_items(root: etree._Element) -> None:
    for ordered_list in root.iter("ol"):
        items = list(ordered_list.iterchildren("li"))
        step = 1 if ordered_list.get("reversed") is None else -1
        number = _parse_integer(ordered_list.get("start"), 1 if step == 1 else len(items))
        css_type = _LIST_STYLE_PATTERN.search(ordered_list.get("style", ""))
        style = _STYLE_BY_CSS_TYPE[css_type[0]] if css_type else ordered_list.get("type", "")
        for item in items:
            number = _parse_integer(item.get("value"), number)
            item.set(_LIST_MARKER_ATTRIBUTE, f"{format_list_number(number, item.get('type', style))}.")
            number += step


def _parse_integer(value: str | None, default: int) -> int:
    return int(value) if value and re.fullmatch(r" *-?[0-9]{1,9} *", value) else default


def _mark_links(root: etree._Element) -> None:
    for link in list(root.iter("a")):
        end_marker = format_link_end(link.get("href", ""))
        # A link in code is generated by a documentation tool, and would change the code.
        if end_marker and any(map(str.strip, link.itertext())) and next(link.iterancestors("pre"), None) is None:
            link.text = LINK_START + _make_xml_safe(link.text)
            etree.SubElement(link, "span").text = end_marker


def _mark_element(element: etree._Element, formatting: Formatting) -> None:
    start_marker, end_marker = formatting.value
    element.text = start_marker + _make_xml_safe(element.text)
    etree.SubElement(element, "span").text = end_marker


def _mark_text_nodes(parent: etree._Element, formatting: Formatting) -> None:
    """Mark each text node separately, because `parent` may span several paragraphs or table cells."""

    def mark_once(text: str | None) -> str:
        text = _make_xml_safe(text)
        return text if text.isspace() or text.startswith(formatting.value[0]) else formatting.mark_text(text)

    for element in parent.iter():
        element.text = mark_once(element.text)
        if element is not parent:
            element.tail = mark_once(element.tail)


def _make_xml_safe(text: str | None) -> str:
    """Remove the control characters that lxml parses but does not accept in an assignment."""
    return sanitize_text(text or "").replace("\v", " ").replace("\f", " ")


def _add_blocks(root: etree._Element, outline: Outline) -> None:
    fragments: list[str] = []

    def flush_paragraph() -> None:
        lines = [" ".join(line.split()) for line in "".join(fragments).split(_LINE_BREAK)]
        text = "\n".join(line for line in lines if line and not line.endswith(_LIST_MARKER_END))
        outline.add_paragraph(text.replace(_LIST_MARKER_END, ""))
        # A list item's text may be in a nested block.
        fragments[:] = [f"{lines[-1]} "] if lines[-1].endswith(_LIST_MARKER_END) else []

    walker = etree.iterwalk(root, ("start", "end"))
    for event, element in walker:
        tag = str(element.tag)
        if fragments and tag in _BLOCK_TAGS:
            flush_paragraph()
        if event == "end":
            if element.tail:
                fragments.append(element.tail)
        elif tag in _BLOCK_TAGS and _add_leaf_block(element, outline):
            walker.skip_subtree()
        elif text := _get_leading_text(element):
            fragments.append(text)
    flush_paragraph()


def _add_leaf_block(element: etree._Element, outline: Outline) -> bool:
    """Add a preformatted block, heading or data table. Returns False if `element` is none of these."""
    if element.tag == "pre":
        outline.add_code(_extract_text(element, "\n"))
    elif element.tag in _LEVEL_BY_HEADING_TAG and element.find(".//p") is None:  # Otherwise its end tag is missing.
        outline.add_heading(_LEVEL_BY_HEADING_TAG[str(element.tag)], _extract_text(element).strip().rstrip("¶\u200b"))
    elif element.tag == "table":
        return _add_data_table(element, outline)
    else:
        return False
    return True


def _get_leading_text(element: etree._Element) -> str:
    if element.tag == "img":
        return f" {element.get('alt', '')} "
    if element.tag == "li":
        return f"{_LINE_BREAK}{element.get(_LIST_MARKER_ATTRIBUTE, '*')}{_LIST_MARKER_END} {element.text or ''}"
    return _PREFIX_BY_TAG.get(str(element.tag), "") + (element.text or "")


def _extract_text(parent: etree._Element, line_separator: str = " ") -> str:
    if not len(parent):
        return parent.text or ""
    fragments = []
    for event, element in etree.iterwalk(parent, ("start", "end")):
        if element.tag in _BLOCK_TAGS:
            fragments.append(_LINE_BREAK)
        if event == "start":
            fragments.append(_get_leading_text(element))
        elif element is not parent:
            fragments.append(element.tail or "")
    return "".join(fragments).replace(_LINE_BREAK, line_separator).replace(_LIST_MARKER_END, "")


def _add_data_table(table: etree._Element, outline: Outline) -> bool:
    """Add the rows of `table`. Returns False for a layout table, which is then read as paragraphs."""
    rows, caption = _split_table(table)
    if len(rows) < 2 or max(map(len, rows)) < 2 or table.get("role") == "presentation":
        return False
    tags = [cell.tag for cell in rows[0]]
    has_header_markup = len(tags) > 1 and (set(tags[1:]) == {"th"} or table.find("thead/tr/*") is rows[0][0])
    if not has_header_markup and next(table.iterdescendants("table", "pre", *_LEVEL_BY_HEADING_TAG), None) is not None:
        return False
    table_rows = list(_assign_columns(rows))
    is_property_list = tags == ["th", "td"] or _is_unmarked_property_list(rows[0], table_rows)
    has_header = True if has_header_markup else False if is_property_list else None
    outline.add_paragraph(" ".join(caption.split()))
    outline.add_lines(format_table(table_rows, has_header))
    return True


def _is_unmarked_property_list(first_cells: list[etree._Element], rows: list[Row]) -> bool:
    """Return whether a two-column table holds labels and values: no header style, and values of mixed types."""
    if len(first_cells) != 2 or next(first_cells[1].iterdescendants("b", "strong"), None) is not None:
        return False
    values = [row[1] for row in rows[1:] if 1 in row]
    return 0 < 2 * sum(map(is_amount, values)) <= len(values) and all(len(row) <= 2 for row in rows)


def _split_table(table: etree._Element) -> tuple[list[list[etree._Element]], str]:
    """Return the cells of `table` by row, and the text outside them: the caption and any misplaced text."""
    rows: list[list[etree._Element]] = [[]]
    fragments = []
    walker = etree.iterwalk(table, ("start", "end"))
    for event, element in walker:
        if event == "end":
            fragments.append("" if element is table else element.tail or "")
        elif element.tag in ("td", "th") or (element.tag == "table" and element is not table):
            rows[-1].append(element)
            walker.skip_subtree()
        else:
            fragments.append(element.text or "")
            if element.tag == "tr":
                rows.append([])
    return list(filter(None, rows)), "".join(fragments)


def _assign_columns(rows: list[list[etree._Element]]) -> Iterator[Row]:
    """Give each cell its column index, and repeat a cell in every row that it spans."""
    row_spans: dict[int, tuple[str, int]] = {}  # The text and the end row index, by column.
    for row_index, cells in enumerate(rows):
        row_spans = {column: (text, end) for column, (text, end) in row_spans.items() if end > row_index}
        row = {column: text for column, (text, _) in row_spans.items() if text}
        column = 0
        for cell in cells:
            while column in row_spans:
                column += 1
            column_count, row_count = _parse_span(cell.get("colspan")), _parse_span(cell.get("rowspan"))
            set_cell(row, column, _extract_text(cell), column_count)
            if row_count > 1 and len(row_spans) < MAX_SPAN:
                for spanned_column in range(column, column + min(column_count, MAX_SPAN)):
                    row_spans[spanned_column] = (row.get(spanned_column, ""), row_index + row_count)
            column += column_count
        yield dict(sorted(row.items())) if row_spans else row


def _parse_span(value: str | None) -> int:
    return max(1, int(value[:6])) if value and value.isdecimal() else 1
