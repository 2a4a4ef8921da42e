import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from tests.documents.readers.conftest import get_lines, get_locations, parse_file

URL = "https://example.com/form"


def test_docx_multilevel_numbers_count_and_restart(tmp_path):
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="1"/><w:numFmt w:val="{style}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for index, (style, text) in enumerate([("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    document.part.numbering_part.element.extend(
        parse_xml(
            f'<w:numbering {nsdecls("w")}><w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>'
            '<w:num w:numId="90"><w:abstractNumId w:val="90"/></w:num>'
            f'<w:num w:numId="91"><w:abstractNumId w:val="90"/>{restart}</w:num></w:numbering>'
        )
    )
    for list_id, level in [(90, 0), (90, 1), (90, 2), (90, 2), (90, 0), (90, 1), (91, 0), (91, 0)]:
        numbering = f'<w:numPr {nsdecls("w")}><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>'
        document.add_paragraph("x")._p.get_or_add_pPr().append(parse_xml(numbering))
    document.save(tmp_path / "a.docx")
    numbers = ["1.", "1.1", "(i)", "(ii)", "2.", "2.1", "7.", "8."]
    assert get_lines(parse_file(tmp_path / "a.docx")) == [f"{number} x" for number in numbers]


def test_docx_style_numbers_and_field_links_are_kept(tmp_path):
    document = docx.Document()
    document.add_paragraph("Pay.", style="List Number")
    paragraph = document.add_paragraph("Use ", style="List Number")
    for content in [
        '<w:fldChar w:fldCharType="begin"/>',
        f'<w:instrText>HYPERLINK "{URL}"</w:instrText>',
        "<w:t>the fo</w:t>",
        "<w:t>rm</w:t>",
        '<w:fldChar w:fldCharType="end"/><w:t>.</w:t>',
    ]:
        paragraph._p.append(parse_xml(f"<w:r {nsdecls('w')}>{content}</w:r>"))
    document.save(tmp_path / "a.docx")
    assert get_lines(parse_file(tmp_path / "a.docx")) == ["1. Pay.", f"2. Use the form. [the form]({URL})"]


def test_pptx_numbers_and_links_are_kept(tmp_path):
    presentation = pptx.Presentation()
    frame = presentation.slides.add_slide(presentation.slide_layouts[1]).placeholders[1].text_frame
    frame.text = "Print\nSign"
    for paragraph in frame.paragraphs:
        paragraph._p.get_or_add_pPr().append(parse_xml(f'<a:buAutoNum {nsdecls("a")} type="alphaLcParenR"/>'))
    frame.paragraphs[0].runs[0].hyperlink.address = URL
    presentation.save(tmp_path / "a.pptx")
    assert get_lines(parse_file(tmp_path / "a.pptx")) == [f"a) Print ({URL})", "b) Sign"]


def test_xlsx_link_is_kept(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "Form"
    workbook.active["A1"].hyperlink = URL
    workbook.save(tmp_path / "a.xlsx")
    assert get_lines(parse_file(tmp_path / "a.xlsx"))[-1] == f"Form ({URL})"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<ol start=5><li>a<li value=9><p>b<li>c</ol>", ["5. a", "9. b", "10. c"]),
        ("<ol type=I reversed><li>a<li>b<ul><li>c</ul></ol>", ["II. a", "I. b", "* c"]),
        (f'Use <a href="{URL}">the <b>form</b></a> now', [f"Use the form now [the form]({URL})"]),
        (f'<a href="{URL}">example.com/form</a> <a href="#top">up</a>', ["example.com/form up"]),
        ('<a href="javascript:go()">Go</a> or <a href="rules 2.pdf">rules</a>', ["Go or rules (rules%202.pdf)"]),
        (f'<h1><a href="{URL}">Title</a></h1>', ["Title"]),
        ("1<sup>1</sup>/<sub>2</sub> for $19<sup>99</sup>", ["1 1/2 for $19.99"]),
        ("<dialog>SECRET</dialog><dialog open>Shown</dialog>", ["Shown"]),
        ("<div>Log in</div><h1>Title</h1><main>The text of the page</main>Imprint", ["Title", "The text of the page"]),
        (
            '<div class="menu"><a>Home</a> <a>Shop</a></div>Text<footer>Main Street 1</footer>',
            ["Text", "Main Street 1"],
        ),
        (
            '<div class="menu"><p>Soup of the day, with <a>bread</a> or <a>rice</a></div>',
            ["Soup of the day, with bread or rice"],
        ),
    ],
)
def test_html_structure(read_content, markup, expected):
    assert get_lines(read_content("a.html", markup)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Nevada,20-8143439\nState,Tax number",
        "Ann,ann@example.com\nBob,bob@example.com",
        "SKU-1,Tent\nSKU-2,Rope\nSKU-3,Lamp",
        "2024-03-01,Tent\n2024-03-02,Rope",
        "Tent,yes\nRope,yes\nLamp,no\nMat,yes",
    ],
)
def test_data_row_is_not_taken_for_header(read_content, text):
    assert get_lines(read_content("a.csv", text)) == text.replace(",", " | ").split("\n")


def test_xml_records_keep_names_on_one_line(read_content):
    source = """<items><item id="1"><name>Tent</name><price>40</price></item>
        <!-- SECRET --><item id="2"><name>Rope</name></item></items>"""
    assert get_lines(read_content("a.xml", source)) == [
        "item: id: 1 | name: Tent | price: 40",
        "item: id: 2 | name: Rope",
    ]


def test_xml_prose_is_read_under_titles(read_content):
    source = """<book><title>Guide</title><part><title>Pay</title>
        <para>Paid <b>monthly</b>.</para><note>&lt;p&gt;In euros&lt;/p&gt;</note></part></book>"""
    file_text = read_content("a.xml", source)
    assert (get_locations(file_text), get_lines(file_text)[2:]) == (
        [(None, "Guide > Pay")],
        ["Paid monthly.", "In euros"],
    )


def test_xml_external_entity_is_not_loaded(read_content, tmp_path):
    (other_file := tmp_path / "other.txt").write_text("SECRET")
    file_text = read_content("a.xml", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{other_file.as_uri()}">]><a>Text &e;</a>')
    assert "Text" in file_text.sections[0].text
    assert "SECRET" not in repr(file_text)


def test_invalid_xml_is_read_as_text_and_reported(read_content):
    file_text = read_content("a.xml", "<a>\nTom & Jerry</a>")
    assert (get_lines(file_text)[-1], file_text.warning) == (
        "Tom & Jerry</a>",
        "not valid XML at line 2; read as plain text",
    )


def test_json_repeated_key_keeps_all_values(read_content):
    assert get_lines(read_content("a.json", '{"a": 1.10, "a": 2}')) == ["a: 1.10, 2"]
