"""An Office Open XML package: an archive whose parts refer to each other through relationships."""

import posixpath
import zipfile
from typing import NamedTuple

from lxml import etree

from rag_tools.documents.readers.common.archive import Archive, resolve_part_name
from rag_tools.documents.readers.common.xml_names import get_local_name
from rag_tools.errors import ReadError

TRUE_VALUES = ("1", "true", "on")
FALSE_VALUES = ("0", "false", "off")


class Relationship(NamedTuple):
    """A reference to `part`. `kind` is the last path segment of the relationship's type URI."""

    kind: str
    part: str


class Package(Archive):
    """An open DOCX, PPTX or XLSX file."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        super().__init__(file)
        self._relationships: dict[str, dict[str, Relationship]] = {}

    def get_relationships(self, part: str) -> dict[str, Relationship]:
        """Return the internal relationships of `part` by id. The part "" is the package itself."""
        if part not in self._relationships:
            self._relationships[part] = {
                element.get("Id", ""): Relationship(element.get("Type", "").rpartition("/")[2], target)
                for element in self._parse_relationships(part)
                if (target := resolve_part_name(part, element.get("Target", ""))) in self
            }
        return self._relationships[part]

    def read_link_urls(self, part: str) -> dict[str, str]:
        """Return the URLs of the hyperlinks in `part`, by relationship id."""
        return {
            element.get("Id", ""): element.get("Target", "")
            for element in self._parse_relationships(part)
            if element.get("Type", "").endswith("/hyperlink")
        }

    def _parse_relationships(self, part: str) -> list[etree._Element]:
        directory, name = posixpath.split(part)
        relationships_part = posixpath.join(directory, "_rels", f"{name}.rels")
        return list(self.parse_xml(relationships_part)) if relationships_part in self else []

    def find_related_parts(self, part: str, *kinds: str) -> list[str]:
        """Return the parts that `part` refers to through a relationship of one of the `kinds`."""
        return [target for kind, target in self.get_relationships(part).values() if kind in kinds]

    def parse_main_part(self, root_name: str) -> tuple[str, etree._Element]:
        """Return the name and root element of the main part, whose root must be called `root_name`."""
        for part in self.find_related_parts("", "officeDocument"):
            if get_local_name(root := self.parse_xml(part)) == root_name:
                return part, root
        raise ReadError(f"not the format that its name says: it holds no {root_name}")
