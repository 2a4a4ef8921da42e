import io
import zipfile

import docx
import pytest

from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, get_locations, load_fixture
from tests.support.sample_files import build_ole_file


@pytest.mark.parametrize("extension", ["doc", "rtf", "odt"])
def test_document_keeps_structure_and_omits_hidden_text(read_content, extension):
    file_text = read_content(f"a.{extension}", load_fixture(f"lease.{extension}"))
    assert get_locations(file_text)[:2] == [(None, "Lease"), (None, "Lease > Terms")]
    assert get_lines(file_text) == [
        *("Lease", "Rent is due monthly at the café.", "Notice is ~~30~~ 60 days for 10^2 units."),
        *("Terms", "1. Pets need consent.", "2. Keys are returned.", "Ask with this form (https://example.com/form)"),
        *("Item | Price", "Item: Tent | Price: 40", "Item: Rope | Price: 12"),
        *([] if extension == "rtf" else ["Form L-7"]),
    ]


@pytest.mark.parametrize(("extension", "price"), [("xls", "€40"), ("ods", "€40.00")])
def test_workbook_keeps_column_names_and_omits_hidden_cells(read_content, extension, price):
    file_text = read_content(f"a.{extension}", load_fixture(f"prices.{extension}"))
    assert (get_locations(file_text), file_text.warning) == (
        [(1, "Prices"), (3, "Shops")],
        "hidden, so left out: sheet 2",
    )
    assert f"Item: Tent | Price: {price} | Discount: 7% | Since: 2024-03-01" in get_lines(file_text)
    assert "City: Oslo | Shop: South | Staff: 4" in get_lines(file_text)
    assert "SECRET" not in repr(file_text)


@pytest.mark.parametrize("extension", ["ppt", "odp"])
def test_presentation_keeps_notes_and_omits_hidden_slides(read_content, extension):
    file_text = read_content(f"a.{extension}", load_fixture(f"plan.{extension}"))
    assert (get_locations(file_text), file_text.warning) == (
        [(1, "Plan"), (3, "Budget")],
        "hidden, so left out: slide 2",
    )
    assert (file_text.title, get_lines(file_text)[-1]) == ("Plan", "Notes: Mention the rent")
    assert "SECRET" not in repr(file_text)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"a{\v SECRET}b \v SECRET\v0 c {\b bold} \\v", [r"ab c bold \v"]),
        (r"\pard\outlinelevel0 Title{\v SECRET}\par\pard Body", ["Title", "Body"]),
        (r"\pard\outlinelevel0\v SECRET\par\pard\plain Body", ["Body"]),
        (r"{\v a{\b0 SECRET}}Body", ["Body"]),
        (r"{\deleted SECRET}Body", ["Body"]),
    ],
)
def test_rtf_omits_hidden_text(read_content, source, expected):
    assert get_lines(read_content("a.rtf", rf"{{\rtf1\ansi {source}\par}}")) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xls", "<html><table><tr><th>Item<th>Price<tr><td>Tent<td>40</table>"),
        ("a.xls", "Item\tPrice\nTent\t40\n".encode("utf-16")),
        ("a.doc", r"{\rtf1 Item: Tent | Price: 40}"),
    ],
)
def test_export_with_legacy_extension_is_read_by_content(read_content, name, content):
    assert get_lines(read_content(name, content))[-1] == "Item: Tent | Price: 40"


def test_docx_named_doc_is_read(read_content):
    (document := docx.Document()).add_paragraph("Renamed")
    document.save(buffer := io.BytesIO())
    assert get_lines(read_content("a.doc", buffer.getvalue())) == ["Renamed"]


def build_opendocument(body, manifest="<manifest/>"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("META-INF/manifest.xml", manifest)
        archive.writestr("content.xml", f'<content xmlns:t="t"><body>{body}</body></content>')
    return buffer.getvalue()


def test_odt_footnote_follows_its_paragraph_and_hidden_section_is_omitted(read_content):
    note = '<note t:note-class="footnote"><note-citation>1</note-citation><note-body><p>Or cash.</p></note-body></note>'
    body = f'<text><p>Pay by card{note} today.</p><section t:display="none"><p>SECRET</p></section></text>'
    assert get_lines(read_content("a.odt", build_opendocument(body))) == ["Pay by card today.", "Footnote: Or cash."]


def test_ods_repeated_cells_count_against_size_limit(read_content):
    cell = '<table-cell t:number-columns-repeated="1000"><p>x</p></table-cell>'
    row = f'<table-row t:number-rows-repeated="1000000">{cell}</table-row>'
    with pytest.raises(ReadError, match="too large"):
        read_content("a.ods", build_opendocument(f"<spreadsheet><table>{row}</table></spreadsheet>"))


def set_doc_encrypted_flag(data):
    offset = data.index(b"\xec\xa5") + 11
    return data[:offset] + bytes([data[offset] | 1]) + data[offset + 1 :]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.odt", build_opendocument("", "<manifest><encryption-data/></manifest>")),
        ("a.xls", build_ole_file({"EncryptedPackage": b"x"})),
        (
            "a.xls",
            build_ole_file({"Workbook": bytes.fromhex("0908100000060500" + "00" * 12 + "2f0006000000" + "00" * 4)}),
        ),
        ("a.doc", set_doc_encrypted_flag(load_fixture("lease.doc"))),
    ],
    ids=["odt", "package", "xls", "doc"],
)
def test_encrypted_file_is_rejected(read_content, name, content):
    with pytest.raises(ReadError, match="encrypted: it needs a password"):
        read_content(name, content)


@pytest.mark.parametrize("name", ["lease.doc", "lease.odt", "prices.xls", "prices.ods", "plan.ppt", "plan.odp"])
def test_truncated_file_is_reported_as_damaged(read_content, name):
    with pytest.raises(ReadError, match="damaged"):
        read_content(name, load_fixture(name)[:3000])
