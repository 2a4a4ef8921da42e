"""Reads the chapters of an EPUB book in reading order."""

from functools import cache, partial
from pathlib import Path

from rag_tools.documents.readers.common.archive import Archive, open_archive, resolve_part_name
from rag_tools.documents.readers.common.decoding import decode_text
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.html import add_html
from rag_tools.errors import ReadError

_CONTAINER_PART = "META-INF/container.xml"
_ENCRYPTION_PART = "META-INF/encryption.xml"


def read_epub(path: Path) -> FileText:
    """Return the book's sections. Missing chapters are reported in the warning."""
    outline = Outline()
    with open_archive(path, Archive) as archive:
        package_part = next(archive.parse_xml(_CONTAINER_PART).iter("{*}rootfile")).get("full-path", "")
        package = archive.parse_xml(package_part)
        part_by_id = {
            item.get("id"): resolve_part_name(package_part, item.get("href", ""))
            for item in package.iterfind("{*}manifest/*")
        }
        chapters = dict.fromkeys(part_by_id.get(item.get("idref"), "") for item in package.iterfind("{*}spine/*"))
        # A book without DRM may still encrypt its fonts.
        if not _find_encrypted_parts(archive).isdisjoint(chapters):
            raise ReadError("encrypted: it is protected by DRM; use a copy without it")

        @cache
        def read_stylesheet(part: str) -> str:
            return archive.read_bytes(part).decode("utf-8-sig", "replace") if part in archive else ""

        def load_stylesheet(chapter: str, url: str) -> str:
            return read_stylesheet(resolve_part_name(chapter, url))

        existing_chapters = [chapter for chapter in chapters if chapter in archive]
        for chapter in existing_chapters:
            outline.start_page(None, keep_headings=True)
            markup = decode_text(archive.read_bytes(chapter), outline.add_warning)
            add_html(markup, outline, partial(load_stylesheet, chapter))
    missing_count = len(chapters) - len(existing_chapters)
    warning = f"damaged: {missing_count} of its {len(chapters)} chapters could not be found" if missing_count else ""
    if missing_count and not existing_chapters:
        raise ReadError(warning)
    return outline.build_file_text(package.findtext("{*}metadata//{*}title") or "", warning)


def _find_encrypted_parts(archive: Archive) -> set[str]:
    if _ENCRYPTION_PART not in archive:
        return set()
    references = archive.parse_xml(_ENCRYPTION_PART).iter("{*}CipherReference")
    return {resolve_part_name("", reference.get("URI", "")) for reference in references}
