"""Content that a file does not display is left out, and the content around it is kept."""

import docx
import pptx
import pytest
import xlsxwriter
from docx.enum.style import WD_STYLE_TYPE

from tests.documents.readers.conftest import get_lines, parse_file
from tests.support.sample_files import replace_parts, write_epub, write_pdf


@pytest.mark.parametrize(
    "markup",
    [
        "<div hidden><h1>secret</h1></div>",
        '<p style="color: red; DISPLAY : None !important">secret</p>',
        '<span style="visibility:hidden">secret</span>',
        '<p style="opacity:0">secret</p>',
        '<style>.a {opacity: 0.0}</style><p class="a">secret</p>',
        '<style>.note, #x {display: none}</style><p class="a note">secret</p><p id="x">secret</p>',
        '<style>div > .a {display: none} .a {display: block}</style><div><p class="a">secret</p></div>',
        '<style>@media screen {.a {display: none}}</style><p class="a">secret</p>',
    ],
)
def test_html_omits_hidden_elements(read_content, markup):
    assert get_lines(read_content("a.html", f"<p>Before</p>{markup}After")) == ["Before", "After"]


@pytest.mark.parametrize(
    "markup",
    [
        '<p hidden="until-found">Text</p>',
        '<p style="opacity: 0.5">Text</p>',
        '<p style="opacity: 0; transform: translateY(20px)">Text</p>',
        '<p style="opacity: 0" data-animation="fade">Text</p>',
        "<style>p {opacity: 0; transition: 1s}</style><p>Text",
        '<style>p {opacity: 0}</style><p style="opacity: 1">Text',
        '<div role="tabpanel" hidden>Text</div>',
        '<body style="display: none">Text',
        "<style>@media print {p {display: none}}</style><p>Text",
        "<style>p::after, p:hover, p:unknown {display: none}</style><p>Text",
        '<style>.a {display: none} @media (min-width: 9px) {.b {display: block}}</style><p class="a b">Text',
        '<style>p {display: none}</style><p style="display: block">Text',
    ],
)
def test_html_keeps_elements_that_a_visitor_can_see(read_content, markup):
    assert get_lines(read_content("a.html", markup)) == ["Text"]


def test_html_hidden_column_does_not_shift_other_columns(read_content):
    markup = "<table><tr><th>Item<th hidden>Cost<th>Price<tr><td>Tent<td hidden>25<td>40</table>"
    assert get_lines(read_content("a.html", markup)) == ["Item | Price", "Item: Tent | Price: 40"]


def test_epub_applies_linked_stylesheet(tmp_path):
    chapter = '<link rel="stylesheet" href="../a.css"/><p class="answer">secret</p><p>Question</p>'
    path = replace_parts(write_epub(tmp_path / "a.epub", {"a.xhtml": chapter}), {"a.css": ".answer {display: none}"})
    assert get_lines(parse_file(path)) == ["Question"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "Before\n\n<!--\n# secret\n\n```\nsecret\n-->\n\nAfter"),
        ("a.md", "Before<!-- secret\nsecret -->\nAfter"),
        ("a.md", "# Before <!-- secret -->\nAfter"),
        ("a.md", "Before\n\n[//]: # (secret)\n\nAfter"),
        ("a.md", 'Before\n\n<div style="display:none">\n\n<div>secret</div>\n\nsecret\n</div>\n\nAfter'),
        ("a.mdx", "Before\n\n{/* secret */}\n\nAfter"),
        ("a.rst", "Before\n\n.. secret: yes\n   secret\n\n   secret\n\n..\n   secret\n\nAfter"),
        ("a.ipynb", '{"cells": [{"cell_type": "markdown", "source": "Before<!-- secret -->\\nAfter"}]}'),
    ],
)
def test_markup_comments_are_omitted(read_content, name, text):
    assert get_lines(read_content(name, text)) == ["Before", "After"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "```html\n<!-- code -->\n```"),
        ("a.md", "Text\n\n    <!-- code -->"),
        ("a.md", "Write `<!-- code -->` or ``a ` <p hidden>`` or \\<!-- this -->."),
        ("a.md", "An unclosed <!-- is text.\n\nSo is --> here."),
        ("a.md", '<span class="hidden-gem" aria-hidden="true">Text</span>'),
        ("a.md", "Match src/{/*.js} files.\n\nThen {a/*/} too."),
        ("a.rst", "Example::\n\n   .. code\n\n.. note:: Text\n\n.. [1] Footnote\n\n.. _target:\n\nWait\n.. for it"),
    ],
)
def test_comment_syntax_in_code_or_prose_is_kept(read_content, name, text):
    assert read_content(name, text).sections[0].text == text


def test_docx_omits_text_hidden_by_style(tmp_path):
    document = docx.Document()
    document.styles.add_style("Hidden run", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Hidden", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    document.styles.add_style("Derived", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Hidden"]
    document.add_paragraph("Before").add_run("secret", "Hidden run")
    document.add_paragraph("secret", "Derived").add_run("After").font.hidden = False
    document.save(tmp_path / "a.docx")
    assert get_lines(parse_file(tmp_path / "a.docx")) == ["Before", "After"]


def test_pptx_omits_hidden_shapes_and_groups(tmp_path):
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    group, hidden_box, visible_box = shapes.add_group_shape(), *(shapes.add_textbox(0, 0, 9, 9) for _ in range(2))
    group.shapes.add_textbox(0, 0, 9, 9).text, hidden_box.text, visible_box.text = "secret", "secret", "Visible"
    for shape in (group, hidden_box):
        shape.element.find("*/{*}cNvPr").set("hidden", "1")
    deck.save(tmp_path / "a.pptx")
    assert get_lines(parse_file(tmp_path / "a.pptx")) == ["Visible"]


@pytest.mark.parametrize(("criteria", "expected_items"), [(None, ["Rope"]), ("x == Rope", ["Tent", "Rope"])])
def test_xlsx_omits_hidden_rows_unless_a_filter_hides_them(tmp_path, criteria, expected_items):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, item in enumerate(["Item", "Tent", "Rope", "secret"]):
            sheet.write_row(index, 0, [item, 5 if index else "Price"])
        sheet.write("C3", "secret", workbook.add_format({"num_format": ";;;"}))
        sheet.autofilter("A1:B3")
        if criteria:
            sheet.filter_column("A", criteria)
        for index in (1, 3):
            sheet.set_row(index, options={"hidden": True})
    assert get_lines(parse_file(tmp_path / "a.xlsx"))[2:] == [f"Item: {item} | Price: 5" for item in expected_items]


def test_pdf_omits_hidden_annotations_and_comments(tmp_path):
    hidden = [
        f"{entries} /Contents (secret)" for entries in ("/FreeText /F 2", "/FreeText /F 32", "/Text", "/Highlight")
    ]
    path = write_pdf(tmp_path / "a.pdf", [["Body"]], annotations=[*hidden, "/FreeText /F 4 /Contents (Visible)"])
    assert get_lines(parse_file(path)) == ["Body", "Visible"]
