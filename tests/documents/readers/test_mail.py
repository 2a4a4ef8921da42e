import tempfile
from email.message import EmailMessage

import pytest
from compressed_rtf import compress

from rag_tools.documents.readers import read_upload
from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, get_locations
from tests.support.sample_files import build_msg_storage, build_ole_file, write_pdf

SUBJECT, BODY, RTF_BODY, FILE_DATA, DISPLAY_NAME, FILE_NAME = 0x37, 0x1000, 0x1009, 0x3701, 0x3001, 0x3707


def build_mail(subject="Stocktake", body="Shops close at noon.", **attachments):
    message = EmailMessage()
    message["Subject"], message["From"] = subject, "Café <office@example.com>"
    message["Date"] = "Mon, 3 Jun 2024 09:30:00 +0200"
    message.set_content(body)
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name.replace("_", "."))
    return message


def test_headers_become_metadata_and_subject_becomes_heading(read_content):
    file_text = read_content("a.eml", bytes(build_mail("Inventur für Köln")))
    assert file_text.metadata == {
        "sender": "Café <office@example.com>",
        "date": "2024-06-03T09:30:00+02:00",
        "subject": "Inventur für Köln",
    }
    assert (file_text.title, get_locations(file_text)) == ("Inventur für Köln", [(None, "Inventur für Köln")])
    assert get_lines(file_text)[-1] == "Shops close at noon."


def test_only_displayed_alternative_is_read(read_content):
    message = build_mail(body="Plain copy")
    message.add_alternative('<h1>Hours</h1><p>At noon.<span style="display:none">SECRET</span>', subtype="html")
    file_text = read_content("a.eml", bytes(message))
    assert (file_text.sections[-1].heading, file_text.sections[-1].text) == ("Stocktake > Hours", "Hours\n\nAt noon.")
    assert "Plain copy" not in repr(file_text)


@pytest.mark.parametrize("charset", ["", "; charset=unknown-8bit", "; charset=us-ascii"])
def test_missing_or_wrong_charset_is_detected(read_content, charset):
    file_text = read_content("a.eml", f"Subject: Grüße\nDate: never\nContent-Type: text/plain{charset}\n\nSchöne Grüße")
    assert get_lines(file_text) == ["Grüße", "Schöne Grüße"]


def test_attachments_become_sections_and_leave_no_temporary_files(tmp_path, monkeypatch):
    pdf = write_pdf(tmp_path / "a.pdf", [["Count the tents."], ["Count the ropes."]]).read_bytes()
    message = build_mail(list_pdf=pdf)
    message.add_attachment(build_mail("Earlier", note_txt=b"Bring a pen."))
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))

    file_text = read_upload(bytes(message), "a.eml")

    assert get_locations(file_text) == [
        (None, "Stocktake"),
        (1, "Stocktake > list.pdf"),
        (2, "Stocktake > list.pdf"),
        (None, "Stocktake > attached message > Earlier"),
        (None, "Stocktake > attached message > Earlier > note.txt"),
    ]
    assert [path for path in directory.rglob("*") if path.is_file()] == []


def test_unreadable_attachments_are_reported_and_body_is_kept(read_content, without_ocr):
    message = build_mail(a_docx=b"broken", credentials_json=b'{"key": "SECRET"}', scan_png=b"x")
    file_text = read_content("a.eml", bytes(message))
    assert get_lines(file_text)[-1] == "Shops close at noon."
    assert 'attachment "a.docx": damaged' in file_text.warning
    assert 'attachment "credentials.json": left out' in file_text.warning
    assert file_text.needs_ocr


def test_nested_attachments_stop_at_depth_limit(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ATTACHMENT_DEPTH", 2)
    message = build_mail()
    for _ in range(4):
        message = build_mail(inner_eml=bytes(message))
    file_text = read_content("a.eml", bytes(message))
    assert len(file_text.sections) == 3
    assert "nested too deeply: the limit is 2" in file_text.warning


@pytest.mark.parametrize(
    ("limit", "value", "reason"), [("MAX_ATTACHMENT_COUNT", 3, "too many"), ("MAX_TEXT_BYTES", 2500, "too large")]
)
def test_limits_apply_across_nested_attachments(read_content, monkeypatch, limit, value, reason):
    monkeypatch.setattr(limits, limit, value)
    inner = bytes(build_mail(a_txt=b"x" * 900))
    file_text = read_content("a.eml", bytes(build_mail(a_eml=inner, b_eml=inner, c_eml=inner)))
    assert reason in file_text.warning
    assert 0 < get_lines(file_text).count("x" * 900) < 3


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.eml", "Subject: a\nContent-Type: application/pkcs7-mime\n\nMIAG", "encrypted"),
        ("a.eml", "no headers here", "not a mail message"),
        ("a.msg", "no container here", "not an Outlook message"),
        ("a.msg", build_ole_file(build_msg_storage({0x1A: "IPM.Note.SMIME"})), "encrypted"),
    ],
    ids=range(4),
)
def test_encrypted_or_damaged_mail_is_rejected(read_content, name, content, reason):
    with pytest.raises(ReadError, match=reason):
        read_content(name, content)


def test_msg_gives_attached_files_and_embedded_messages(read_content):
    embedded = build_msg_storage({SUBJECT: "Earlier", RTF_BODY: compress(rb"{\rtf1 Bring a pen.}")}, 24)
    attachments = {
        "__attach_version1.0_#00000000": build_msg_storage({FILE_NAME: "a.csv", FILE_DATA: b"Item,Count\nTent,4"}, 8),
        "__attach_version1.0_#00000001": build_msg_storage(
            {DISPLAY_NAME: "Fwd"}, 8, **{"__substg1.0_3701000D": embedded}
        ),
    }
    file_text = read_content(
        "a.msg", build_ole_file(build_msg_storage({SUBJECT: "Stocktake", BODY: "At noon."}, **attachments))
    )
    assert [(section.heading, section.text.split("\n")[-1]) for section in file_text.sections] == [
        ("Stocktake", "At noon."),
        ("Stocktake > a.csv", "Item: Tent | Count: 4"),
        ("Stocktake > Fwd > Earlier", "Bring a pen."),
    ]
