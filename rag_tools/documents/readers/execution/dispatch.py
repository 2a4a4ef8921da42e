"""Selects a file's reader, runs it in the current process, and converts any failure into a `ReadError`."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from pkgutil import resolve_name

from rag_tools.documents.document import Section
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import sanitize_text
from rag_tools.documents.readers.common.outline import FileText
from rag_tools.documents.readers.ocr import availability
from rag_tools.errors import ReadError

logger = logging.getLogger(__name__)

READER_VERSION = 3
"""Increment when a built-in reader's output changes. The next sync then reads indexed files again."""

Reader = Callable[[Path], str | Iterable[str | Section] | FileText]
"""A function that takes a file's path and returns its text, a list of texts or `Section`s, or a `FileText`."""

_PLAIN_TEXT_READER = "plain_text:read_plain_text"
_SOURCE_CODE_READER = "plain_text:read_source_code"
_IMAGE_READER = "ocr.images:read_image"
# Readers are named, not imported, so that a format's library is loaded only when such a file is read.
_EXTENSIONS_BY_READER = {
    "pdf.reader:read_pdf": "pdf",
    "office.docx:read_docx": "docx docm dotx",
    "office.pptx:read_pptx": "pptx pptm ppsx",
    "office.xlsx:read_xlsx": "xlsx xlsm",
    "legacy.detection:read_legacy_file": "doc dot xls ppt pps rtf",
    "opendocument.reader:read_opendocument": "odt ott ods ots odp otp odg",
    "mail.eml:read_eml": "eml",
    "mail.msg:read_msg": "msg",
    _IMAGE_READER: "png jpg jpeg tif tiff webp bmp gif",
    "epub:read_epub": "epub",
    "html:read_html": "html htm xhtml",
    "markdown:read_markdown": "md markdown mdx qmd rmd",
    "rst:read_rst": "rst",
    "delimited:read_delimited": "csv tsv",
    "json_records:read_json": "json jsonl ndjson",
    "xml_records:read_xml": "xml rss atom",
    "notebook:read_notebook": "ipynb",
    _PLAIN_TEXT_READER: """txt text log adoc asciidoc org tex bib srt vtt yaml yml toml ini cfg conf properties
        diff patch""",
    _SOURCE_CODE_READER: """py pyi js jsx mjs cjs ts tsx vue svelte css scss less java kt kts scala groovy gradle c h
        cc cpp cxx hpp cs fs vb go rs swift m mm rb php pl pm lua r jl dart ex exs erl hs ml clj lisp el zig nim sh
        bash zsh fish ps1 bat cmd sql graphql proto tf hcl cmake mk dockerfile""",
}
_READER_BY_SUFFIX = {"": _PLAIN_TEXT_READER} | {
    f".{extension}": reader for reader, extensions in _EXTENSIONS_BY_READER.items() for extension in extensions.split()
}

# A PEM private key, also when quoted in JSON or source code. Prose that only names the BEGIN line does not match.
_PRIVATE_KEY_PATTERN = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:(?!-----).){0,200}?[A-Za-z0-9+/]{40}"
    r"(?:(?:(?!-----).)*+-----END [A-Z0-9 ]{0,31}-----|[A-Za-z0-9+/=\s]*)",
    re.DOTALL,
)
_MAX_ERROR_DETAIL_CHARACTERS = 200


class TransientReadError(ReadError):
    """The read failed for a reason outside the file's content, so a retry may succeed."""


def find_custom_reader(path: Path, readers: Mapping[str, Reader]) -> Reader | None:
    """Return the reader in `readers` with the longest extension that matches `path`, or None."""
    name = path.name.lower()
    for extension in sorted(readers, key=len, reverse=True):
        if name.endswith("." + extension.lower().removeprefix(".")):
            return readers[extension]
    return None


def check_supported(path: Path, readers: Mapping[str, Reader]) -> None:
    """Raise `ReadError` if neither `readers` nor a built-in reader handles `path`. Does not open the file."""
    suffix = path.suffix.lower()
    if find_custom_reader(path, readers) is not None:
        return
    if suffix not in _READER_BY_SUFFIX:
        raise ReadError(f"no reader for {sanitize_text(suffix)} files; convert it, or add one with readers=", path=path)
    if _READER_BY_SUFFIX[suffix] == _IMAGE_READER and not availability.is_ocr_available():
        raise availability.OcrUnavailableError(f"an image; {availability.INSTALL_HINT}", path=path)


def has_built_in_reader(suffix: str) -> bool:
    """Return whether `suffix`, in lower case and with its dot, is the extension of a built-in format."""
    return bool(suffix) and suffix in _READER_BY_SUFFIX


def is_source_code(suffix: str) -> bool:
    """Return whether `suffix`, in lower case and with its dot, is the extension of a programming language."""
    return _READER_BY_SUFFIX.get(suffix) == _SOURCE_CODE_READER


def needs_worker(path: Path, readers: Mapping[str, Reader]) -> bool:
    """Return whether a built-in parser handles `path`. Plain text is only decoded, in linear time and memory."""
    reader_name = _READER_BY_SUFFIX.get(path.suffix.lower(), _PLAIN_TEXT_READER)
    return reader_name not in (_PLAIN_TEXT_READER, _SOURCE_CODE_READER) and find_custom_reader(path, readers) is None


def read_in_process(path: Path, readers: Mapping[str, Reader]) -> FileText:
    """Read `path` in the current process, without the limits on time and memory."""
    check_supported(path, readers)
    custom_reader = find_custom_reader(path, readers)
    with translate_read_errors(path, is_transient=custom_reader is not None):
        if not get_checked_size(path):
            return FileText()
        reader = _import_reader(path) if custom_reader is None else custom_reader
        return sanitize_file_text(_convert_to_file_text(reader(path)))


def get_checked_size(path: Path) -> int:
    """Return the size of `path` in bytes, or raise `ReadError` if it is over the limit."""
    size = path.stat().st_size
    limits.check_file_size(size)
    return size


@contextmanager
def translate_read_errors(path: Path, *, is_transient: bool = False) -> Iterator[None]:
    """Convert any failure into a `ReadError` that has `path` as a field and no absolute path in its message."""
    try:
        try:
            yield
        except RecursionError as error:
            raise limits.build_nesting_error() from error
    except ReadError as error:
        if is_transient:
            raise TransientReadError(*error.args, path=path) from error
        error.path = path
        raise
    except (Exception, SystemExit) as error:  # Parsers raise any type of exception on a damaged file.
        logger.debug("Reading %s failed", path, exc_info=True)
        is_transient = is_transient or isinstance(error, OSError | MemoryError | ImportError)
        raise (TransientReadError if is_transient else ReadError)(_describe_error(error, path), path=path) from error


def _import_reader(path: Path) -> Reader:
    reader: Reader = resolve_name(f"rag_tools.documents.readers.{_READER_BY_SUFFIX[path.suffix.lower()]}")
    return reader


def _convert_to_file_text(output: str | Iterable[str | Section] | FileText) -> FileText:
    if isinstance(output, FileText):
        return output
    items = list(output) if isinstance(output, Iterable) and not isinstance(output, str) else [output]
    if not all(isinstance(item, str | Section) for item in items):
        raise ReadError("its reader must return text, or a list of texts or Sections")
    return FileText(tuple(Section(item) if isinstance(item, str) else _validate_section(item) for item in items))


def _validate_section(section: Section) -> Section:
    text, page, heading = section.text, section.page, section.heading or ""
    if not (isinstance(text, str) and isinstance(heading, str) and (page is None or isinstance(page, Integral))):
        raise ReadError("its reader must give each Section a str as its text and heading, and an int as its page")
    # SQLite would store a NumPy integer as bytes.
    page = None if page is None else int(page)
    line_numbers = tuple(map(int, section.line_numbers))
    if line_numbers and len(line_numbers) != text.count("\n") + 1:
        raise ReadError("its reader must give each Section one of line_numbers per line of its text, or none")
    page_label = sanitize_text(str(section.page_label or ""))
    return replace(section, page=page, heading=heading, page_label=page_label, line_numbers=line_numbers)


def sanitize_file_text(file_text: FileText) -> FileText:
    """Remove private keys, control characters and the sections that are then empty."""
    sections = []
    key_count = 0
    for section in file_text.sections:
        replacement = _keep_newlines if section.line_numbers else ""
        text, match_count = _PRIVATE_KEY_PATTERN.subn(replacement, sanitize_text(section.text))
        key_count += match_count
        if text and not text.isspace():
            sections.append(replace(section, text=text, heading=sanitize_text(section.heading)))
    warning = "; ".join(filter(None, [file_text.warning, "a private key in it was left out" if key_count else ""]))
    return replace(
        file_text,
        sections=tuple(sections),
        title=sanitize_text(file_text.title),
        warning=warning,
        front_matter={
            name: value
            for name, value in file_text.front_matter.items()
            if "PRIVATE KEY" not in str(value) or not key_count
        },
    )


def _keep_newlines(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _describe_error(error: BaseException, path: Path) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be opened: {error.strerror}"
    detail = str(error)
    for directory in (path.resolve().parent, path.absolute().parent):
        detail = detail.replace(f"{directory}{os.sep}", "").replace(str(directory), ".")
    detail = sanitize_text(" ".join(detail.split()))[:_MAX_ERROR_DETAIL_CHARACTERS]
    if isinstance(error, SystemExit):
        return f"its reader exited (SystemExit: {detail})"
    return f"damaged, or not the format that its name says ({type(error).__name__}: {detail})"
