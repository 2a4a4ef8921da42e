"""Extracts the text of shapes, charts and SmartArt, which Word, PowerPoint and Excel all store as DrawingML."""

from collections import defaultdict
from collections.abc import Iterator

from lxml import etree

from rag_tools.documents.readers.common.equations import linearize_omml
from rag_tools.documents.readers.common.formatting import Formatting, mark_run
from rag_tools.documents.readers.common.list_numbers import format_list_number
from rag_tools.documents.readers.common.tables import Row, format_table, set_cell
from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.number_formats import build_number_formatter
from rag_tools.documents.readers.office.package import TRUE_VALUES, Package

_STYLE_BY_SCHEME_PREFIX = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def remove_hidden_shapes(root: etree._Element) -> etree._Element:
    """Remove hidden shapes and groups from `root`, and the fallback copies that Office stores for older programs."""
    etree.strip_elements(root, "{*}Fallback", with_tail=False)
    for properties in list(root.iter("{*}cNvPr", "{*}docPr")):
        if properties.get("hidden") in TRUE_VALUES:
            # The properties are a child of the shape, or of its non-visual properties element, such as nvSpPr.
            shapes = (parent for parent in properties.iterancestors() if not get_local_name(parent).startswith("nv"))
            next(shapes, properties).clear()
    return root


def extract_shape_text(shape: etree._Element) -> str:
    """Return the paragraphs under `shape`, one per line."""
    lines = []
    numbers: dict[int, int] = {}
    for paragraph in shape.iter("{*}p"):
        if text := "".join(map(_extract_run_text, paragraph)).strip():
            lines.append(_count_paragraph(paragraph, numbers) + text)
    return "\n".join(lines)


def extract_graphic_lines(package: Package, part: str, parent: etree._Element) -> Iterator[str]:
    """Yield the text of the charts and diagrams that `parent`, an element of `part`, refers to."""
    for reference in parent.iter("{*}chart", "{*}relIds"):
        relationship_id = get_attribute(reference, "id") or get_attribute(reference, "dm")
        if relationship := package.get_relationships(part).get(relationship_id):
            graphic = package.parse_xml(relationship.part)
            yield from extract_shape_text(graphic).splitlines()
            yield from format_table(_extract_chart_rows(graphic), has_header=True)


def _count_paragraph(paragraph: etree._Element, numbers: dict[int, int]) -> str:
    """Update the current `numbers` by level, and return the paragraph's automatic number, such as "b) ", or ""."""
    properties = next(paragraph.iterchildren("{*}pPr"), paragraph)
    numbering = next(properties.iterchildren("{*}buAutoNum"), None)
    level = int(properties.get("lvl", 0))
    previous_number = numbers.get(level)
    for deeper_level in [index for index in numbers if index >= level]:
        del numbers[deeper_level]
    if numbering is None:
        return ""
    numbers[level] = int(numbering.get("startAt", 1)) if previous_number is None else previous_number + 1
    scheme = numbering.get("type", "")
    number = format_list_number(numbers[level], _STYLE_BY_SCHEME_PREFIX.get(scheme[:7], ""))
    return f"({number}) " if scheme.endswith("Both") else f"{number}) " if scheme.endswith("R") else f"{number}. "


def _extract_run_text(run: etree._Element) -> str:
    name = get_local_name(run)
    if name == "br":
        return "\n"
    if name not in ("r", "fld"):
        return "".join(map(linearize_omml, run.iter("{*}oMath")))
    text = run.findtext("{*}t") or ""
    if (properties := run.find("{*}rPr")) is None:
        return text
    baseline = float(properties.get("baseline", "0").removesuffix("%"))
    script = Formatting.SUPERSCRIPT if baseline > 0 else Formatting.SUBSCRIPT if baseline < 0 else None
    return mark_run(text, is_struck=properties.get("strike", "noStrike") != "noStrike", script=script)


def _extract_chart_rows(chart: etree._Element) -> list[Row]:
    """Return the chart's data with one column per series and one row per category."""
    header: Row = {}
    rows: defaultdict[str, Row] = defaultdict(dict)
    is_1904 = any(setting.get("val", "1") in TRUE_VALUES for setting in chart.iterchildren("{*}date1904"))
    for series_column, series in enumerate(chart.iter("{*}ser"), 1):
        set_cell(header, series_column, series.findtext("{*}tx//{*}v") or f"Series {series_column}")
        for tag, column in (("cat", 0), ("xVal", 0), ("val", series_column), ("yVal", series_column)):
            format_code = series.findtext(f"{{*}}{tag}//{{*}}formatCode")
            for point in series.iterfind(f"{{*}}{tag}//{{*}}pt"):
                text = _format_point(point.findtext("{*}v") or "", format_code, is_1904=is_1904)
                set_cell(rows[point.get("idx", "")], column, text)
    return [header, *rows.values()]


def _format_point(value: str, format_code: str | None, *, is_1904: bool) -> str:
    if format_code in (None, "General"):
        return value
    try:
        return build_number_formatter(format_code, is_1904)(float(value))
    except ValueError:  # Such as "#N/A".
        return value
