"""Reads the parts of a zip-based document, such as DOCX or EPUB, within the size limits."""

import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from lxml import etree

from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError

OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # The container of Office 2003 files, and of encrypted current ones.
_MARKUP_SUFFIXES = (".xml", ".rels", "html", ".htm", ".opf")


class Archive:
    """An open zip file. Part names are case-insensitive."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._members = {member.filename.replace("\\", "/").lower(): member for member in file.infolist()}
        self._unpacked_bytes = 0
        markup_bytes = sum(
            member.file_size for name, member in self._members.items() if name.endswith(_MARKUP_SUFFIXES)
        )
        limits.check_size(markup_bytes, limits.MAX_UNPACKED_BYTES, "its unpacked size")

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._members

    def get_checksum(self, part: str) -> tuple[int, int]:
        """Return the CRC and size of `part`, without unpacking it."""
        member = self._members[part.lower()]
        return member.CRC, member.file_size

    def read_bytes(self, part: str) -> bytes:
        """Return the content of `part`."""
        with self._open_part(part, limits.MAX_TEXT_BYTES) as stream:
            return stream.read(limits.MAX_TEXT_BYTES)

    def parse_xml(self, part: str) -> etree._Element:
        """Return the root element of `part`."""
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(self.read_bytes(part), parser)

    def iter_elements(self, part: str, *names: str) -> Iterator[etree._Element]:
        """Stream the elements of `part` that have one of the local `names`. Each is cleared after it is yielded."""
        with self._open_part(part, limits.MAX_UNPACKED_BYTES) as stream:
            tags = [f"{{*}}{name}" for name in names]
            for _, element in etree.iterparse(stream, tag=tags, resolve_entities=False, remove_comments=True):
                yield element
                element.clear()
                if (previous := element.getprevious()) is not None and (parent := element.getparent()) is not None:
                    parent.remove(previous)

    def _open_part(self, part: str, max_bytes: int) -> IO[bytes]:
        member = self._members.get(part.lower())
        if member is None or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ReadError("damaged: a part of it is missing, or uses a compression that its format does not allow")
        # zipfile never unpacks more than the declared size. A part counts each time it is opened.
        self._unpacked_bytes += member.file_size
        limits.check_size(member.file_size, max_bytes, "the unpacked size of one part")
        limits.check_size(self._unpacked_bytes, limits.MAX_UNPACKED_BYTES, "its unpacked size")
        return self._file.open(member)


@contextmanager
def open_archive[ArchiveT: Archive](path: Path, archive_type: type[ArchiveT]) -> Iterator[ArchiveT]:
    """Open `path` as an instance of `archive_type`."""
    with path.open("rb") as stream:
        if stream.read(len(OLE_SIGNATURE)) == OLE_SIGNATURE:
            raise ReadError(
                "encrypted, or in the format of Office 2003: save a copy as a current file with no password"
            )
        with zipfile.ZipFile(stream) as file:
            try:
                yield archive_type(file)
            except etree.XMLSyntaxError as error:
                if error.code == etree.ErrorTypes.ERR_RESOURCE_LIMIT and "depth" in error.msg:
                    raise limits.build_nesting_error() from error  # libxml2 has one error code for all its limits.
                raise


def resolve_part_name(base_part: str, url: str) -> str:
    """Return the name of the part that `url` refers to from within `base_part`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(base_part), unquote(url))).lstrip("/")
