import gzip
import random
from pathlib import Path

import pytest

from rag_tools.documents.readers.pdf.page_text import Font
from rag_tools.documents.readers.pdf.right_to_left import Glyph, order_glyphs
from tests.documents.readers.conftest import get_lines, parse_file
from tests.support.sample_files import draw_text, write_pdf

PRICES = [("Item", "Size", "Price"), ("Tent", "large", "40"), ("Rope", "", "12"), ("Lamp", "small", "9")]
PRICE_LINES = [
    "Item | Size | Price",
    "Tent large 40 (Item: Tent | Size: large | Price: 40)",
    "Rope 12 (Item: Rope | Price: 12)",
    "Lamp small 9 (Item: Lamp | Size: small | Price: 9)",
]


@pytest.fixture
def read_lines(tmp_path):
    return lambda *pages: get_lines(parse_file(write_pdf(tmp_path / "a.pdf", pages)))


def draw_table(rows, top=200, *, bold_row_count=0):
    return [
        draw_text(text, 50 + 120 * column, top + 16 * index, bold=index < bold_row_count)
        for index, row in enumerate(rows)
        for column, text in enumerate(row)
        if text
    ]


@pytest.mark.parametrize("is_by_column", [False, True])
def test_table_rows_keep_column_names(read_lines, is_by_column):
    cells = draw_table(PRICES)
    assert read_lines(sorted(cells, key=lambda cell: int(cell.split()[4])) if is_by_column else cells) == PRICE_LINES


def test_table_on_next_page_keeps_column_names(read_lines):
    lines = read_lines(draw_table(PRICES), draw_table([("Mat", "thin", "5"), ("Pot", "wide", "7")]))
    assert lines[-1] == "Pot wide 7 (Item: Pot | Size: wide | Price: 7)"


def test_header_repeated_at_top_of_pages_is_not_running_text(read_lines):
    pages = [draw_table([PRICES[0], (name, "large", "40"), (name, "small", "9")], top=40) for name in "ABC"]
    assert read_lines(*pages)[-1] == "C small 9 (Item: C | Size: small | Price: 9)"


def test_text_table_has_header_only_if_it_is_bold(read_lines):
    rows = [("Oslo", "Norway", "Open"), ("Lund", "Sweden", "Closed"), ("Turku", "Finland", "Planned")]
    assert read_lines(draw_table(rows)) == [" | ".join(row) for row in rows]
    named_lines = read_lines(draw_table([("City", "Country", "State"), *rows], bold_row_count=1))
    assert named_lines[1] == "Oslo Norway Open (City: Oslo | Country: Norway | State: Open)"


def test_wrapped_cell_stays_in_its_row(read_lines):
    page = [
        *draw_table([("Code", "Meaning", "Fee")], bold_row_count=1),
        *[draw_text("E1", 50, 220), draw_text("The battery is", 170, 220), draw_text("too hot", 170, 232)],
        draw_text("20", 290, 220),
        *draw_table([("E2", "No signal", "35")], top=250),
    ]
    assert read_lines(page)[1] == "E1 The battery is too hot 20 (Code: E1 | Meaning: The battery is too hot | Fee: 20)"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("right_offset", [0, 6])
def test_columns_are_read_in_order_whatever_the_content_order(read_lines, seed, right_offset):
    title = "A title that is long enough to reach across the gutter between both of the columns"
    left, right = (
        [f"line {number} of the {side} column has some words" for number in range(6)] for side in ("left", "next")
    )
    page = [
        draw_text(title, 50, 170),
        *(draw_text(text, 50, 200 + 12 * index) for index, text in enumerate(left)),
        *(draw_text(text, 260, 200 + right_offset + 12 * index) for index, text in enumerate(right)),
    ]
    random.Random(seed).shuffle(page)
    assert read_lines(page) == [title, *left, *right]


def test_running_text_and_margin_stamps_are_left_out(read_lines):
    bodies = [f"The text of page {name}." for name in ("one", "two", "three")]
    stamp = b"BT /R 20 Tf 0 1 -1 0 30 300 Tm (Draft 17) Tj ET"
    pages = [
        [
            draw_text("Staff handbook", 50, 40),
            draw_text(body, 50, 200),
            draw_text(f"Page {number} of 3", 250, 810),
            stamp,
        ]
        for number, body in enumerate(bodies, 1)
    ]
    assert read_lines(*pages) == bodies


def test_consecutive_invoice_numbers_are_not_page_numbers(read_lines):
    pages = [[draw_text(f"Invoice {number}", 50, 40), draw_text("Due in May.", 50, 300)] for number in (701, 702, 703)]
    assert read_lines(*pages)[::2] == ["Invoice 701", "Invoice 702", "Invoice 703"]


def test_rotated_page_content_is_read_in_order(read_lines):
    assert read_lines([b"0 1 -1 0 842 0 cm", *draw_table(PRICES, top=400)]) == PRICE_LINES


def test_right_to_left_ligatures_numbers_and_latin_words_are_in_logical_order():
    # From left to right on the page. PDFium reports the ligature of lam and alef as alef and lam, in one box.
    glyph_texts = [*"PDF", " ", *"12.5", " ", "م", "ال", "س"]
    characters = [
        Glyph(character, 5.0 * index, 5.0 * index + 5, 100)
        for index, text in enumerate(glyph_texts)
        for character in text
    ]
    assert [fragment.text for fragment in order_glyphs(characters, Font(10, False, 0))] == ["سلام 12.5 PDF"]


def test_wide_space_in_justified_text_does_not_change_order(read_lines):
    page = [
        draw_text("The first line of this paragraph is as wide as its column, and", 50, 200),
        *[draw_text("ends here.", 50, 212), draw_text("The next sentence starts after a wide space", 112, 212)],
        draw_text("and continues on the last line.", 50, 224),
    ]
    assert read_lines(page)[1] == "ends here. The next sentence starts after a wide space"


def test_header_above_empty_cell_stays_separate_column(read_lines):
    rows = [("Item", "Last audit of its stock", "Price"), ("Tent", "May", ""), ("Rope", "June", "12")]
    assert (
        read_lines(draw_table(rows, bold_row_count=1))[-1]
        == "Rope June 12 (Item: Rope | Last audit of its stock: June | Price: 12)"
    )


def test_persian_pdf_is_in_logical_order(read_content):
    # The expected line as a right-to-left paragraph in DejaVu Sans, exported by LibreOffice.
    content = gzip.decompress((Path(__file__).parents[1] / "fixtures" / "persian.pdf.gz").read_bytes())
    expected = "پژوهش چگونه با Python انجام شد؟ سلام، قیمت ۱۲٫۵ درصد است."
    assert get_lines(read_content("a.pdf", content)) == [expected]
