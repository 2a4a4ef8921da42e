"""Computes the list and clause numbers that Word displays, but does not store in the text."""

import re
from collections import defaultdict
from typing import NamedTuple

from lxml import etree

from rag_tools.documents.readers.common.list_numbers import ListCounter, format_list_number
from rag_tools.documents.readers.common.xml_names import get_attribute
from rag_tools.documents.readers.office.docx_styles import Stylesheet, parse_numbering_properties
from rag_tools.documents.readers.office.package import FALSE_VALUES, Package

_STYLE_BY_FORMAT = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
_PLACEHOLDER_PATTERN = re.compile("%([1-9])")
_MAX_LEVEL = 8
_MAX_TEMPLATE_CHARACTERS = 100


class _Level(NamedTuple):
    number_format: str
    template: str  # Such as "%1.%2".
    start: int
    style_id: str
    is_legal: bool  # All levels in the template are shown as decimal numbers.


class _List(NamedTuple):
    """A numbering instance. Instances of one definition share their counter, and may restart it once."""

    counter: ListCounter
    levels: dict[int, _Level]
    pending_restarts: dict[int, int]


def compute_paragraph_numbers(
    package: Package, part: str, root: etree._Element, stylesheet: Stylesheet
) -> dict[etree._Element, str]:
    """Return the displayed number, such as "2.1" or "(a)", of each numbered paragraph under `root`."""
    labels = {}
    lists: dict[str, _List] | None = None
    for properties in dict.fromkeys(setting.getparent() for setting in root.iter("{*}pStyle", "{*}numPr")):
        if properties is None or (paragraph := properties.getparent()) is None:
            continue
        style_id = get_attribute(next(properties.iterchildren("{*}pStyle"), None), "val")
        numbering = stylesheet.get_style(style_id).numbering | parse_numbering_properties(properties)
        if numbering.get("numId", "0") == "0" or not _is_counted(paragraph, properties):
            continue
        if lists is None:
            lists = _parse_lists(package, part)
        if numbered_list := lists.get(numbering["numId"]):
            style_level = next(
                (index for index, level in numbered_list.levels.items() if level.style_id == style_id != ""), 0
            )
            labels[paragraph] = _count_item(numbered_list, _parse_integer(numbering.get("ilvl", ""), style_level))
    return labels


def _is_counted(paragraph: etree._Element, properties: etree._Element) -> bool:
    """Return False for a deleted or hidden paragraph, for earlier formatting, and for the copy of a text box."""
    marks = (
        mark
        for run in properties.iterchildren("{*}rPr")
        for mark in run.iterchildren("{*}del", "{*}moveFrom", "{*}vanish")
    )
    return (
        str(paragraph.tag).endswith("}p")
        and all(get_attribute(mark, "val") in FALSE_VALUES for mark in marks)
        and next(paragraph.iterancestors("{*}Fallback"), None) is None
    )


def _count_item(numbered_list: _List, level_index: int) -> str:
    levels = numbered_list.levels
    if not 0 <= level_index <= _MAX_LEVEL or (level := levels.get(level_index)) is None:
        return ""
    starts = {index: entry.start for index, entry in levels.items()}
    numbers = numbered_list.counter.advance(level_index, starts, numbered_list.pending_restarts.pop(level_index, None))

    def format_placeholder(match: re.Match[str]) -> str:
        index = int(match[1]) - 1
        if index > level_index or index not in levels or levels[index].number_format in ("none", "bullet"):
            return ""
        return format_list_number(
            numbers[index], "" if level.is_legal else _STYLE_BY_FORMAT.get(levels[index].number_format, "")
        )

    return (
        "" if level.number_format == "bullet" else _PLACEHOLDER_PATTERN.sub(format_placeholder, level.template).strip()
    )


def _parse_lists(package: Package, document_part: str) -> dict[str, _List]:
    lists = {}
    counters: defaultdict[etree._Element, ListCounter] = defaultdict(ListCounter)
    for root in map(package.parse_xml, package.find_related_parts(document_part, "numbering")):
        definitions = {
            get_attribute(element, "abstractNumId"): element for element in root.iterchildren("{*}abstractNum")
        }
        definitions_by_style = {_get_setting(element, "styleLink"): element for element in definitions.values()}
        for instance in root.iterchildren("{*}num"):
            if (definition := definitions.get(_get_setting(instance, "abstractNumId"))) is None:
                continue
            if list_style := _get_setting(definition, "numStyleLink"):
                definition = definitions_by_style.get(list_style, definition)
            levels = {
                _get_level_index(level): _parse_level(level)
                for level in (*definition.iter("{*}lvl"), *instance.iter("{*}lvl"))
            }
            restarts = {
                _get_level_index(override): _parse_integer(start, 1)
                for override in instance.iterchildren("{*}lvlOverride")
                if (start := _get_setting(override, "startOverride"))
            }
            lists[get_attribute(instance, "numId")] = _List(counters[definition], levels, restarts)
    return lists


def _parse_level(element: etree._Element) -> _Level:
    return _Level(
        number_format=_get_setting(element, "numFmt"),
        template=_get_setting(element, "lvlText")[:_MAX_TEMPLATE_CHARACTERS],
        start=_parse_integer(_get_setting(element, "start"), 0),
        style_id=_get_setting(element, "pStyle"),
        is_legal=any(get_attribute(flag, "val") not in FALSE_VALUES for flag in element.iterchildren("{*}isLgl")),
    )


def _get_level_index(element: etree._Element) -> int:
    return _parse_integer(get_attribute(element, "ilvl"), 0)


def _get_setting(parent: etree._Element, name: str) -> str:
    return get_attribute(next(parent.iterchildren(f"{{*}}{name}"), None), "val")


def _parse_integer(text: str, default: int) -> int:
    return int(text[:9]) if text.isdecimal() else default
