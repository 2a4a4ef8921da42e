"""Reads .eml files, which hold one MIME message."""

import mimetypes
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.errors import CloseBoundaryNotFoundDefect
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path

from rag_tools.documents.readers.common.decoding import decode_text, normalize_newlines
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.html import add_html
from rag_tools.documents.readers.mail.message import ENCRYPTED_MESSAGE, Attachment, Mail, attach_file, convert_mail
from rag_tools.errors import ReadError

_BODY_TYPES = ("text/plain", "text/html")
_ENCRYPTED_TYPES = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_REQUIRED_HEADERS = ("From", "To", "Subject", "Date", "Content-Type")  # Any one of them.


def read_eml(path: Path) -> FileText:
    """Return the message under its subject, followed by its attachments."""
    # The modern policy raises on some malformed headers, and is several times slower.
    message = message_from_bytes(path.read_bytes().removeprefix(BOM_UTF8).lstrip(), policy=policy.compat32)
    if not any(name in message for name in _REQUIRED_HEADERS):
        raise ReadError("damaged, or not a mail message: it has no headers")
    return _convert_message(message)


def decode_header_value(value: str) -> str:
    """Decode the encoded words in a header, such as "=?utf-8?Q?Caf=C3=A9?="."""
    if not value.isascii():  # Raw UTF-8 or legacy bytes, which the parser keeps as surrogates.
        value = decode_text(value.encode("utf-8", "surrogateescape"))
    return str(policy.default.header_fetch_parse("Subject", value))


def _convert_message(message: Message) -> FileText:
    if message.get_content_type() in _ENCRYPTED_TYPES:
        raise ReadError(ENCRYPTED_MESSAGE)
    headers = {name.lower(): value for name, value in reversed(list(message.raw_items()))}
    subject, sender, to, cc = (decode_header_value(headers.get(name, "")) for name in ("subject", "from", "to", "cc"))
    date = None
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("date", ""))
    parts = list(_iter_displayed_parts(message))

    def add_body(outline: Outline) -> None:
        if any(isinstance(defect, CloseBoundaryNotFoundDefect) for defect in message.defects):
            outline.add_warning("damaged: its end is missing")
        for part in filter(_is_body, parts):
            if part.get_content_type() == "text/html":
                add_html(_decode_body(part, outline), outline)
            else:
                outline.add_paragraph(_decode_body(part, outline))

    attachments = [attachment for part in parts if not _is_body(part) for attachment in _convert_attachment(part)]
    return convert_mail(Mail(subject, sender, date, {"To": to, "Cc": cc}, add_body, attachments))


def _iter_displayed_parts(part: Message) -> Iterator[Message]:
    """Yield the body parts and attachments. Of alternative bodies, the last is the one that mail programs display."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        if not part.get_content_type().endswith("-signature"):
            yield part
        return
    groups = [list(_iter_displayed_parts(child)) for child in _get_children(part)]
    if part.get_content_subtype() == "alternative":
        bodies = [group for group in groups if any(_is_body(child) and child.get_payload() for child in group)]
        groups = [group for group in groups if not any(group is body for body in bodies[:-1])]
    for group in groups:
        yield from group


def _get_children(part: Message) -> list[Message]:
    payload = part.get_payload()
    return [child for child in payload if isinstance(child, Message)] if isinstance(payload, list) else []


def _is_body(part: Message) -> bool:
    # A multipart that is yielded as a leaf has lost its boundaries.
    is_text = part.get_content_type() in _BODY_TYPES or part.get_content_maintype() == "multipart"
    return is_text and part.get_content_disposition() != "attachment" and not part.get_filename()


def _get_bytes(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _decode_body(part: Message, outline: Outline) -> str:
    data = _get_bytes(part)
    charset = part.get_content_charset("ascii")
    try:
        # As in browsers, the Latin-1 label means its superset.
        return normalize_newlines(data.decode("cp1252" if charset == "iso-8859-1" else charset))
    except LookupError, ValueError:  # The declared charset is missing or wrong.
        return decode_text(data, outline.add_warning)


def _convert_attachment(part: Message) -> list[Attachment]:
    content_type = part.get_content_type()
    name = decode_header_value(part.get_filename() or "")
    if children := _get_children(part):
        is_mail = content_type in ("message/rfc822", "message/global")  # Not a delivery report.
        return [Attachment(name or "attached message", partial(_convert_message, children[0]))] if is_mail else []
    if "." not in name:
        name = (name or "unnamed") + (mimetypes.guess_extension(content_type) or "")
    is_inline_image = content_type.startswith("image/") and part.get_content_disposition() != "attachment"
    return attach_file(name, _get_bytes(part), is_inline_image=is_inline_image and "Content-ID" in part)
