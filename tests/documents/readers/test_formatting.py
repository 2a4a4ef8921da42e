"""Superscripts, subscripts, strikethrough and equations keep their meaning in every format."""

import docx
import pptx
import pytest
import xlsxwriter
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from rag_tools.documents.readers.common.formatting import Formatting, mark_run, render_formatting
from tests.documents.readers.conftest import get_lines, parse_file
from tests.support.sample_files import write_pdf

MATH_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/math"
RUN_CASES = [
    ([("Up to 10", ""), ("5", "sup"), (" cells", "")], "Up to 10^5 cells"),
    ([("10", ""), ("-", "sup"), ("12", "sup"), (" m", "")], "10^-12 m"),
    ([("2", ""), ("n", "sup"), (" ways", "")], "2^n ways"),
    ([("101", ""), ("2", "sub"), (" is five", "")], "101_2 is five"),
    ([("H", ""), ("2", "sub"), ("O on the 1", ""), ("st", "sup")], "H2O on the 1st"),
    ([("Pay in ", ""), ("3", "s"), ("0", "s"), ("60 days", "")], "Pay in ~~30~~60 days"),
]


def write_html(path, runs):
    path.write_text("".join(f"<{tag}>{text}</{tag}>" if tag else text for text, tag in runs))


def write_docx(path, runs):
    document = docx.Document()
    paragraph = document.add_paragraph()
    for text, tag in runs:
        font = paragraph.add_run(text).font
        font.superscript, font.subscript, font.strike = tag == "sup", tag == "sub", tag == "s"
    document.save(path)


def write_pptx(path, runs):
    deck = pptx.Presentation()
    paragraph = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9).text_frame.paragraphs[0]
    attributes = {"sup": {"baseline": "30000"}, "sub": {"baseline": "-25000"}, "s": {"strike": "sngStrike"}}
    for text, tag in runs:
        run = paragraph.add_run()
        run.text = text
        run.font._element.attrib.update(attributes.get(tag, {"baseline": "0", "strike": "noStrike"}))
    deck.save(path)


def write_xlsx(path, runs):
    fonts = {"sup": {"font_script": 1}, "sub": {"font_script": 2}, "s": {"font_strikeout": True}, "": {}}
    with xlsxwriter.Workbook(path) as workbook:
        fragments = [item for text, tag in runs for item in (workbook.add_format(fonts[tag]), text)]
        workbook.add_worksheet().write_rich_string("A1", *fragments)


@pytest.mark.parametrize("write_file", [write_html, write_docx, write_pptx, write_xlsx])
@pytest.mark.parametrize(("runs", "expected"), RUN_CASES)
def test_formatted_runs_keep_their_meaning(tmp_path, write_file, runs, expected):
    path = tmp_path / write_file.__name__.replace("_", ".")
    write_file(path, runs)
    assert get_lines(parse_file(path))[-1] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"(Up to 10) Tj /R 7 Tf 4 Ts (5) Tj /R 11 Tf 0 Ts ( cells) Tj ET", "Up to 10^5 cells"),
        (b"(10) Tj /R 7 Tf 5 Ts (-12) Tj /R 11 Tf 0 Ts ( m) Tj ET", "10^-12 m"),
        (b"(101) Tj /R 7 Tf -2 Ts (2) Tj /R 11 Tf 0 Ts ( is five) Tj ET", "101_2 is five"),
        (b"(10) Tj /R 7 Tf (5) Tj ET", "105"),
        (b"(3060 days) Tj ET 50 703 12.2 0.6 re f", "~~30~~60 days"),
        (b"(3060 days) Tj ET 50 698.5 12.2 0.6 re f", "3060 days"),
        (b"(3060 days) Tj ET 10 703 500 0.6 re f", "3060 days"),
    ],
)
def test_pdf_formatting_is_inferred_from_geometry(tmp_path, content, expected):
    path = write_pdf(tmp_path / "a.pdf", [[b"BT /R 11 Tf 50 700 Td " + content]])
    assert get_lines(parse_file(path)) == [expected]


def test_pdf_strikeout_annotation_marks_text(tmp_path):
    strikeout = "/StrikeOut /QuadPoints [50 709 62.2 709 50 698 62.2 698]"
    path = write_pdf(tmp_path / "a.pdf", [[b"BT /R 11 Tf 50 700 Td (30 60 days) Tj ET"]], annotations=[strikeout])
    assert get_lines(parse_file(path)) == ["~~30~~ 60 days"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.html", '<style>.old {text-decoration: line-through}</style><b class="old">30</b>60', ["~~30~~60"]),
        ("a.html", '10<span style="vertical-align: super">5</span>', ["10^5"]),
        ("a.html", "<del><p>One <b>two</b></p><p>Three</p></del>", ["~~One two~~", "~~Three~~"]),
        ("a.html", "2<sup>2<sup>n+1</sup></sup>, log<sub>2</sub>8", ["2^(2^(n+1)), log_(2)8"]),
        ("a.html", "Acme<sup>®</sup> sells<sup>[1]</sup> nets<sup>(a)</sup>", ["Acme® sells[1] nets(a)"]),
        ("a.html", "<math><mn>3</mn><mfrac><mn>1</mn><mn>2</mn></mfrac><annotation>x</annotation></math>", ["3 1/2"]),
        ("a.html", "<math><msqrt><msup><mi>x</mi><mn>2</mn></msup></msqrt></math>", ["√(x^2)"]),
        ("a.md", "# 10<sup>5</sup> or ~~30~~60", ["10^5 or ~~30~~60"]),
    ],
)
def test_markup_formatting_keeps_its_meaning(read_content, name, text, expected):
    assert get_lines(read_content(name, text)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{3}<f><num>{1}</num><den>{2}</den></f>", "3 1/2"),
        ("<f><num>{1}{0}{2}</num><den>{3}</den></f>", "(1+2)/3"),
        ("<sSup><e>{2}</e><sup>{3}</sup></sSup>{1}", "2^3 1"),
        ("<rad><deg/><e>{2}</e></rad>", "√(2)"),
        ("{3}<d><e>{1}{0}{2}</e></d>", "3(1+2)"),
        ("<m><mr><e>{1}</e><e>{2}</e></mr><mr><e>{3}</e></mr></m>", "1, 2; 3"),
    ],
)
def test_office_equation_is_linearized(tmp_path, body, expected):
    runs = [f"<r><t>{text}</t></r>" for text in "+123"]
    equation = f'<oMath xmlns="{MATH_NAMESPACE}">{body.format(*runs)}</oMath>'
    document = docx.Document()
    document.add_paragraph()._p.append(parse_xml(equation))
    document.save(tmp_path / "a.docx")
    deck = pptx.Presentation()
    text_box = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_textbox(0, 0, 9, 9)
    text_box.text_frame.paragraphs[0]._p.append(etree.fromstring(f"<m>{equation}</m>"))
    deck.save(tmp_path / "a.pptx")
    assert get_lines(parse_file(tmp_path / "a.docx")) == get_lines(parse_file(tmp_path / "a.pptx")) == [expected]


def test_docx_character_style_and_symbol_font_are_applied(tmp_path):
    document = docx.Document()
    document.styles.add_style("Exponent", WD_STYLE_TYPE.CHARACTER).font.superscript = True
    paragraph = document.add_paragraph("10")
    paragraph.add_run("5", "Exponent")
    run = paragraph.add_run(" ")._r
    run.append(parse_xml(f'<w:sym xmlns:w="{run.nsmap["w"]}" w:font="Symbol" w:char="F06D"/>'))
    paragraph.add_run("g")
    document.save(tmp_path / "a.docx")
    assert get_lines(parse_file(tmp_path / "a.docx")) == ["10^5 μg"]


def test_xlsx_struck_cell_is_marked_and_amount_with_unit_is_not_header(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["Tent", "Rope"])
        sheet.write("B1", 3, workbook.add_format({"num_format": '0" kg"'}))
        sheet.write("B2", 30, workbook.add_format({"font_strikeout": True}))
    assert get_lines(parse_file(tmp_path / "a.xlsx"))[1:] == ["Tent | 3 kg", "Rope | ~~30~~"]


def test_chart_values_keep_their_number_format(tmp_path):
    deck = pptx.Presentation()
    chart = CategoryChartData(number_format="0%")
    chart.categories = ["May"]
    chart.add_series("Share", [0.25])
    deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, chart)
    deck.save(tmp_path / "a.pptx")
    assert get_lines(parse_file(tmp_path / "a.pptx"))[-1] == "May | Share: 25%"


scripts = st.sampled_from([None, Formatting.SUPERSCRIPT, Formatting.SUBSCRIPT])


@given(st.lists(st.tuples(st.text("1x +", max_size=4), st.booleans(), scripts), max_size=6))
def test_rendering_adds_only_notation(runs):
    marked_text = "".join(mark_run(text, is_struck=is_struck, script=script) for text, is_struck, script in runs)
    characters = [character for character in render_formatting(marked_text) if character not in "^_~() "]
    assert "".join(characters) == "".join(text for text, _, _ in runs).replace(" ", "")
