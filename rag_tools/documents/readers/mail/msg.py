"""Reads Outlook's .msg files with python-oxmsg."""

from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path

import olefile
import oxmsg.attachment
from oxmsg import Message
from oxmsg.storage import Storage

from rag_tools.documents.readers.common.decoding import decode_text, normalize_newlines
from rag_tools.documents.readers.common.outline import FileText, Outline
from rag_tools.documents.readers.html import add_html
from rag_tools.documents.readers.mail.eml import decode_header_value
from rag_tools.documents.readers.mail.message import ENCRYPTED_MESSAGE, Attachment, Mail, attach_file, convert_mail
from rag_tools.errors import ReadError

# MAPI property ids.
_DISPLAY_CC, _DISPLAY_TO = 0x0E03, 0x0E04
_COMPRESSED_RTF, _HTML = 0x1009, 0x1013
_DISPLAY_NAME, _SHORT_FILE_NAME, _CONTENT_ID = 0x3001, 0x3704, 0x3712
_PROPERTIES_STREAM = "__properties_version1.0"
_EMBEDDED_MESSAGE_STORAGE = "__substg1.0_3701000D"
_EMBEDDED_HEADER_BYTES = 24  # The properties of a top-level message start 8 bytes later.


def read_msg(path: Path) -> FileText:
    """Return the message under its subject, followed by its attachments."""
    try:
        with path.open("rb") as stream, olefile.OleFileIO(stream) as container:
            storage = Storage.from_ole(container)
    except olefile.olefile.OleFileError as error:
        raise ReadError(f"damaged, or not an Outlook message: {error}") from error
    return _convert_message(storage)


def _convert_message(storage: Storage) -> FileText:
    message = Message(storage)
    if message.message_class.lower() in ("ipm.note.smime", "ipm.note.secure") or message.message_class.startswith(
        "IPM.Note.rpmsg"
    ):
        raise ReadError(ENCRYPTED_MESSAGE)
    date = message.sent_date
    with suppress(ValueError, OverflowError):  # The header has the sender's time zone.
        date = parsedate_to_datetime(message.message_headers.get("Date", ""))
    get_text = message.properties.str_prop_value
    recipients = {"To": get_text(_DISPLAY_TO) or "", "Cc": get_text(_DISPLAY_CC) or ""}
    attachments = [item for child in storage.iter_attachment_storages() for item in _convert_attachment(child)]
    sender = decode_header_value(message.sender or "")
    return convert_mail(Mail(message.subject, sender, date, recipients, partial(_add_body, message), attachments))


def _add_body(message: Message, outline: Outline) -> None:
    try:
        markup = message.html_body
    except LookupError, ValueError:  # The declared code page is unknown or wrong.
        markup = decode_text(message.properties.binary_prop_value(_HTML) or b"", outline.add_warning)
    if markup:
        add_html(markup, outline)
    elif message.body:
        outline.add_paragraph(normalize_newlines(message.body))
    elif compressed_body := message.properties.binary_prop_value(_COMPRESSED_RTF):
        from compressed_rtf import decompress

        from rag_tools.documents.readers.legacy.rtf import add_rtf

        add_rtf(decompress(compressed_body), outline)


def _convert_attachment(storage: Storage) -> list[Attachment]:
    attachment = oxmsg.attachment.Attachment(storage)
    get_text = attachment.properties.str_prop_value
    name = (attachment.file_name or get_text(_SHORT_FILE_NAME) or get_text(_DISPLAY_NAME) or "unnamed").strip("\0")
    for child in storage.storages:
        if child.name == _EMBEDDED_MESSAGE_STORAGE:
            return [Attachment(name, partial(_convert_embedded_message, child))]
    content_type = attachment.mime_type or ""
    if content_type.startswith("multipart/signed"):  # A signed message keeps its content in one MIME attachment.
        name = "signed content.eml"
    is_inline_image = content_type.startswith("image/") and bool(get_text(_CONTENT_ID))
    return attach_file(name, attachment.file_bytes or b"", is_inline_image=is_inline_image)


def _convert_embedded_message(storage: Storage) -> FileText:
    """Pad the header of the properties, because python-oxmsg reads only top-level messages."""
    streams = tuple(
        replace(
            stream, bytes_=stream.bytes_[:_EMBEDDED_HEADER_BYTES] + bytes(8) + stream.bytes_[_EMBEDDED_HEADER_BYTES:]
        )
        if stream.name == _PROPERTIES_STREAM
        else stream
        for stream in storage.streams
    )
    return _convert_message(replace(storage, streams=streams))
