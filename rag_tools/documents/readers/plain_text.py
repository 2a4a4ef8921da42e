"""Reads plain text and source code."""

from dataclasses import replace
from pathlib import Path

from rag_tools.documents.readers.common.decoding import read_text
from rag_tools.documents.readers.common.outline import FileText, Outline


def read_plain_text(path: Path) -> FileText:
    """Return the file's text as one section, with its line numbers."""
    outline = Outline()
    text = read_text(path, outline.add_warning)
    outline.add_paragraph(text, range(1, text.count("\n") + 2))
    return outline.build_file_text()


def read_source_code(path: Path) -> FileText:
    """Return the file's text as one section, with the language that tells the chunker to split it at definitions."""
    file_text = read_plain_text(path)
    language = path.suffix.lower().removeprefix(".")
    return replace(file_text, sections=tuple(replace(section, language=language) for section in file_text.sections))
