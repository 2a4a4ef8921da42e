"""Resolves Word styles to heading levels and to the run properties that affect the extracted text."""

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from lxml import etree

from rag_tools.documents.readers.common.xml_names import get_attribute, get_local_name
from rag_tools.documents.readers.office.package import TRUE_VALUES, Package

RUN_PROPERTY_TAGS = ("{*}vanish", "{*}strike", "{*}dstrike", "{*}vertAlign")
RunProperties = dict[str, str]
"""The values of the elements in `RUN_PROPERTY_TAGS` by local name. An element without a value has ""."""

# Built-in styles have English names in every localization of Word.
_HEADING_STYLE_PATTERN = re.compile(r"heading ?([1-9])|title", re.IGNORECASE)
_MAX_INHERITANCE_DEPTH = 32
_BODY_TEXT_OUTLINE_LEVEL = 9


class Style(NamedTuple):
    """A style with its inherited values. The title has heading level 0, and body text None."""

    heading_level: int | None
    run_properties: RunProperties
    numbering: dict[str, str]


class Stylesheet:
    """The styles of one document, resolved on demand."""

    def __init__(self, package: Package, document_part: str) -> None:
        self._package = package
        self._parts = package.find_related_parts(document_part, "styles")
        self._resolved_styles = _get_style_cache(*map(package.get_checksum, self._parts))

    def get_style(self, style_id: str | None) -> Style:
        """Return the style `style_id`, or the default paragraph style for None."""
        if style_id not in self._resolved_styles:
            lineage = self._get_lineage(style_id)
            run_properties: RunProperties = {}
            numbering: dict[str, str] = {}
            for element in reversed(lineage):
                run_properties |= parse_run_properties(element)
                for properties in element.iterchildren("{*}pPr"):
                    numbering |= parse_numbering_properties(properties)
            self._resolved_styles[style_id] = Style(_find_heading_level(lineage), run_properties, numbering)
        return self._resolved_styles[style_id]

    @cached_property
    def _elements(self) -> dict[str | None, etree._Element]:
        elements: dict[str | None, etree._Element] = {}
        for part in self._parts:
            for element in self._package.parse_xml(part).iterchildren("{*}style"):
                elements[get_attribute(element, "styleId")] = element
                if get_attribute(element, "default") in TRUE_VALUES and get_attribute(element, "type") == "paragraph":
                    elements[None] = element
        return elements

    def _get_lineage(self, style_id: str | None) -> list[etree._Element]:
        """Return the style's element, followed by those of the styles that it is based on."""
        lineage: list[etree._Element] = []
        while len(lineage) < _MAX_INHERITANCE_DEPTH and (element := self._elements.get(style_id)) is not None:
            lineage.append(element)
            style_id = get_attribute(element.find("{*}basedOn"), "val")
        return lineage


def parse_run_properties(element: etree._Element) -> RunProperties:
    """Return the properties that a run or style sets directly."""
    return {
        get_local_name(setting): get_attribute(setting, "val")
        for properties in element.iterchildren("{*}rPr")
        for setting in properties.iterchildren(*RUN_PROPERTY_TAGS)
    }


def parse_numbering_properties(paragraph_properties: etree._Element) -> dict[str, str]:
    """Return the `numId` and `ilvl` values that a `pPr` element sets directly."""
    return {
        get_local_name(setting): get_attribute(setting, "val")
        for numbering in paragraph_properties.iterchildren("{*}numPr")
        for setting in numbering
    }


def parse_outline_level(value: str) -> int | None:
    """Convert Word's zero-based outline level to a heading level."""
    return int(value) + 1 if value.isdecimal() and int(value) < _BODY_TEXT_OUTLINE_LEVEL else None


@lru_cache(32)
def _get_style_cache(*checksums: tuple[int, int]) -> dict[str | None, Style]:
    """Share resolved styles between documents of one template: parsing them can take longer than parsing the text."""
    return {}


def _find_heading_level(lineage: list[etree._Element]) -> int | None:
    for depth, element in enumerate(lineage):
        if match := _HEADING_STYLE_PATTERN.fullmatch(get_attribute(element.find("{*}name"), "val")):
            if match[1]:
                return int(match[1])
            return None if depth else 0  # A subtitle is based on the title style, but is not a heading.
        if (outline_level := element.find("{*}pPr/{*}outlineLvl")) is not None:
            return parse_outline_level(get_attribute(outline_level, "val"))
    return None
