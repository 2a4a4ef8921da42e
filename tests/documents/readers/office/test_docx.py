import docx
import pytest
import xlsxwriter

from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import TABLE_LINES, fill_table, get_lines, get_locations, parse_file
from tests.support.sample_files import replace_parts

WORD_URI = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


RELS_URI = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def build_run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def build_paragraph(text):
    return f"<w:p>{build_run(text)}</w:p>"


@pytest.fixture
def write_docx(tmp_path):
    """Return a function that writes a Word file with the given body XML."""

    def write_body(body, prologue=""):
        docx.Document().save(tmp_path / "a.docx")
        namespaces = f'xmlns:w="{WORD_URI}" xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
        document = f"{prologue}<w:document {namespaces}><w:body>{body}</w:body></w:document>"
        return replace_parts(tmp_path / "a.docx", {"word/document.xml": document})

    return write_body


@pytest.fixture
def workbook(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "a.xlsx")


def test_docx_reads_headings_tables_and_footers_but_not_comments(tmp_path):
    document = docx.Document()
    document.styles.add_style("House heading", 1).base_style = document.styles["Heading 2"]
    document.add_heading("Guide", 0)
    document.add_heading("Stock", 1)
    document.add_comment(document.add_paragraph("Counted in May.").runs, "Or June?")
    document.add_paragraph("Prices", "House heading")
    fill_table(document.add_table(3, 3))
    document.sections[0].footer.paragraphs[0].text = "Internal"
    document.save(tmp_path / "a.docx")
    file_text = parse_file(tmp_path / "a.docx")
    assert file_text.title == "Guide"
    assert get_locations(file_text) == [(None, "Guide > Stock"), (None, "Guide > Stock > Prices"), (None, "")]
    assert get_lines(file_text)[2:] == ["Counted in May.", "Prices", *TABLE_LINES, "Internal"]


def test_docx_text_box_is_read_once(write_docx):
    box = f"<w:txbxContent>{build_paragraph('Boxed')}</w:txbxContent>"
    shape = f"<mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent>"
    assert get_lines(parse_file(write_docx(f"<w:p>{build_run('Be')}<w:r>{shape}</w:r>{build_run('side')}</w:p>"))) == [
        "Beside",
        "Boxed",
    ]


def test_docx_accepts_tracked_changes_and_omits_hidden_runs(write_docx):
    changes = f"<w:del><w:r><w:delText>10</w:delText></w:r></w:del><w:ins>{build_run('20')}</w:ins>"
    body = f"<w:p>{changes}{build_run('secret', '<w:vanish/>')}<w:hyperlink>{build_run(' days')}</w:hyperlink></w:p>"
    body += f"<w:moveFrom>{build_paragraph('Moved')}</w:moveFrom>"
    body += f"<w:sdt><w:sdtContent>{build_paragraph('Set')}</w:sdtContent></w:sdt>"
    assert get_lines(parse_file(write_docx(body))) == ["20 days", "Set"]


def test_docx_footnote_follows_its_paragraph(write_docx):
    path = write_docx(
        f'<w:p>{build_run("Claim")}<w:r><w:footnoteReference w:id="2"/></w:r></w:p>{build_paragraph("Next")}'
    )
    link = f'<Relationship Id="notes" Type="{RELS_URI}/footnotes" Target="/word/footnotes.xml"/></Relationships>'
    notes = (
        f'<w:footnotes xmlns:w="{WORD_URI}"><w:footnote w:id="2">{build_paragraph("Proof")}</w:footnote></w:footnotes>'
    )
    replace_parts(
        path,
        {
            "word/footnotes.xml": notes,
            "word/_rels/document.xml.rels": lambda old: old.replace("</Relationships>", link),
        },
    )
    assert get_lines(parse_file(path)) == ["Claim", "Footnote: Proof", "Next"]


def test_docx_reads_smartart_and_alt_text(write_docx):
    diagram = f'<graphicData uri="a/diagram"><relIds xmlns:r="{RELS_URI}" r:dm="art"/></graphicData>'
    path = write_docx(f'<w:p><w:r><w:drawing><docPr descr="A flow chart"/>{diagram}</w:drawing></w:r></w:p>')
    link = f'<Relationship Id="art" Type="{RELS_URI}/diagramData" Target="diagrams/data1.xml"/></Relationships>'
    points = (
        "<dataModel><pt><t><p><r><t>Order</t></r></p></t></pt><pt><t><p><r><t>Ship</t></r></p></t></pt></dataModel>"
    )
    changes = {
        "word/diagrams/data1.xml": points,
        "word/_rels/document.xml.rels": lambda old: old.replace("</Relationships>", link),
    }
    assert get_lines(parse_file(replace_parts(path, changes))) == ["A flow chart", "Order", "Ship"]


def test_external_entity_is_not_resolved(write_docx, tmp_path):
    (tmp_path / "private").write_text("private words")
    prologue = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]>'
    assert get_lines(parse_file(write_docx(build_paragraph("Public&e;"), prologue))) == ["Public"]


def test_nesting_over_limit_is_rejected(write_docx):
    with pytest.raises(ReadError, match="nested too deeply"):
        parse_file(write_docx("<w:sdt>" * 300 + "</w:sdt>" * 300))


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_TEXT_BYTES"])
def test_unpacked_size_over_limit_is_rejected(write_docx, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2_000_000)
    with pytest.raises(ReadError, match=r"too large.*unpacked size.*2 MB"):
        parse_file(write_docx(" " * 2_000_000))


def test_encrypted_office_file_is_rejected(read_content):
    with pytest.raises(ReadError, match=r"encrypted.*password"):
        read_content("a.xlsx", bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))


def test_office_file_with_wrong_extension_is_rejected(write_docx, tmp_path):
    with pytest.raises(ReadError, match="holds no workbook"):
        parse_file(write_docx(build_paragraph("Text")).rename(tmp_path / "a.xlsx"))


def test_docx_style_cache_is_per_template(tmp_path):
    for base, heading in [("Heading 1", "Leave"), ("Normal", "")]:
        document = docx.Document()
        document.styles.add_style("Ours", 1).base_style = document.styles[base]
        document.add_paragraph("Leave", "Ours")
        document.save(tmp_path / "a.docx")
        assert get_locations(parse_file(tmp_path / "a.docx")) == [(None, heading)]
