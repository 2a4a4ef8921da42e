"""Converts a parsed mail message to sections: its headers and body under the subject, and then its attachments."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rag_tools.documents.document import Section
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.common.decoding import sanitize_text
from rag_tools.documents.readers.common.outline import MAX_HEADING_CHARACTERS, FileText, Outline
from rag_tools.documents.readers.common.worker_context import worker_context
from rag_tools.documents.readers.execution.dispatch import (
    TransientReadError,
    read_in_process,
    translate_read_errors,
)
from rag_tools.documents.readers.ocr.availability import OcrUnavailableError
from rag_tools.documents.secret_files import is_secret_file
from rag_tools.errors import ReadError

ENCRYPTED_MESSAGE = "encrypted: save a decrypted copy from your mail program"
_MAX_LOGO_BYTES = 30_000
_MAX_REPORTED_ATTACHMENTS = 5
_SUFFIX_PATTERN = re.compile(r"\.\w{1,12}$", re.ASCII)


class Attachment(NamedTuple):
    """An attached file or message. `read` returns its text, or raises `ReadError`."""

    name: str
    read: Callable[[], FileText]


@dataclass
class Mail:
    """A message. `add_body` adds its body to an outline."""

    subject: str
    sender: str
    date: datetime | None
    recipients: dict[str, str]  # By header name.
    add_body: Callable[[Outline], None]
    attachments: list[Attachment] = field(default_factory=list)


@dataclass
class _Usage:
    """What one file has used of the limits, over its attachments at all depths."""

    depth: int = 0
    attachment_count: int = 0
    character_count: int = 0


_current_usage: ContextVar[_Usage | None] = ContextVar("attachment_usage", default=None)


def convert_mail(mail: Mail) -> FileText:
    """Return the sections of `mail`. Attachments that cannot be read are reported in the warning."""
    subject, sender = (" ".join(sanitize_text(text).split()) for text in (mail.subject, mail.sender))
    date = mail.date.isoformat() if mail.date else ""
    outline = Outline()
    outline.add_heading(-1, subject)  # Above any heading in the body.
    headers = {"From": sender, **mail.recipients, "Date": date}
    headers["Attachments"] = ", ".join(attachment.name for attachment in mail.attachments)
    outline.add_lines(f"{name}: {' '.join(value.split())}" for name, value in headers.items() if value)
    mail.add_body(outline)
    metadata = {name: value for name, value in [("sender", sender), ("date", date), ("subject", subject)] if value}
    with _enter_attachments() as usage:
        return _append_attachments(
            replace(outline.build_file_text(subject), metadata=metadata), mail.attachments, usage
        )


def attach_file(name: str, data: bytes, *, is_inline_image: bool = False) -> list[Attachment]:
    """Return the attachment for a file. Returns none for a small image in the body, which is a logo or an icon."""
    if is_inline_image and len(data) <= _MAX_LOGO_BYTES:
        return []
    return [Attachment(name, lambda: _read_attached_file(name, data))]


@contextmanager
def _enter_attachments() -> Iterator[_Usage]:
    usage = _current_usage.get() or _Usage()
    token = _current_usage.set(usage)
    usage.depth += 1
    try:
        yield usage
    finally:
        usage.depth -= 1
        _current_usage.reset(token)


def _append_attachments(message_text: FileText, attachments: list[Attachment], usage: _Usage) -> FileText:
    sections = list(message_text.sections)
    problems = []
    needs_ocr = False
    for attachment in attachments:
        name = " ".join(attachment.name.split())[:MAX_HEADING_CHARACTERS]
        try:
            file_text = _read_attachment(attachment, usage)
        except TransientReadError:
            raise
        except ReadError as error:
            file_text = FileText(warning=str(error), needs_ocr=isinstance(error, OcrUnavailableError))
        sections += (_move_under_heading(section, message_text.title, name) for section in file_text.sections)
        problems += [f'attachment "{name}": {file_text.warning}'] if file_text.warning else []
        needs_ocr |= file_text.needs_ocr
    if len(problems) > _MAX_REPORTED_ATTACHMENTS:
        problems[_MAX_REPORTED_ATTACHMENTS:] = [f"and {len(problems) - _MAX_REPORTED_ATTACHMENTS} more attachments"]
    warning = sanitize_text("; ".join(filter(None, [message_text.warning, *problems])))
    return replace(message_text, sections=tuple(sections), warning=warning, needs_ocr=needs_ocr)


def _read_attachment(attachment: Attachment, usage: _Usage) -> FileText:
    usage.attachment_count += 1
    if usage.depth > limits.MAX_ATTACHMENT_DEPTH:
        raise limits.build_nesting_error(limits.MAX_ATTACHMENT_DEPTH)
    if usage.attachment_count > limits.MAX_ATTACHMENT_COUNT:
        raise ReadError(f"too many attachments: the limit is {limits.MAX_ATTACHMENT_COUNT:,} per file")
    limits.check_size(usage.character_count, limits.MAX_TEXT_BYTES, "the text of the attachments")
    initial_count = usage.character_count
    with translate_read_errors(Path("attachment")):
        file_text = attachment.read()
    usage.character_count = initial_count + sum(len(section.text) for section in file_text.sections)
    limits.check_size(usage.character_count, limits.MAX_TEXT_BYTES, "the text of the attachments")
    return file_text


def _read_attached_file(name: str, data: bytes) -> FileText:
    if is_secret_file(name) or name.startswith("."):
        raise ReadError("left out, because it is named like a hidden, key or credentials file")
    if parent_directory := worker_context.temporary_directory:
        parent_directory.mkdir(mode=0o700, exist_ok=True)
    suffix = _SUFFIX_PATTERN.search(name.strip())
    with tempfile.TemporaryDirectory(prefix="rag-tools-", dir=parent_directory) as directory:
        path = Path(directory, f"attachment{suffix[0] if suffix else ''}")
        path.write_bytes(data)
        return read_in_process(path, {})


def _move_under_heading(section: Section, *headings: str) -> Section:
    """Prefix the section's heading. Its line numbers are dropped, because they do not refer to the mail's file."""
    heading = " > ".join(filter(None, [*headings, section.heading]))
    return replace(section, heading=heading, line_numbers=(), language="")
