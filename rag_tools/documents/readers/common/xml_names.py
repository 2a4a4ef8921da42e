"""Looks up XML names without their namespaces, which differ between transitional and strict Office files."""

from lxml import etree


def get_local_name(element: etree._Element) -> str:
    """Return the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def get_attribute(element: etree._Element | None, name: str) -> str:
    """Return the attribute `name` in any namespace, or "" if it or `element` is missing."""
    suffix = "}" + name
    return "" if element is None else next((value for key, value in element.items() if key.endswith(suffix)), "")
