from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_tools.documents.readers import read_file
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, get_locations, parse_file
from tests.support.sample_files import LAYER, SCAN, Line, write_pdf

BODY = "The shop is open on every weekday from nine until six."


@pytest.fixture
def read_pages(tmp_path, without_ocr):
    return lambda *pages, **options: parse_file(write_pdf(tmp_path / "a.pdf", pages, **options))


def test_larger_and_bold_lines_are_headings_across_pages(read_pages):
    file_text = read_pages(
        [Line("Guide", 20), BODY, Line("Hours", bold=True), BODY], [BODY, Line("Pay", bold=True), BODY]
    )
    assert (file_text.title, file_text.warning) == ("Guide", "")
    assert get_locations(file_text) == [(1, "Guide"), (1, "Guide > Hours"), (2, "Guide > Hours"), (2, "Guide > Pay")]


def test_bookmarks_select_headings(read_pages):
    file_text = read_pages(
        [Line("Large print", 20), BODY], ["2.1 Opening hours", BODY], bookmarks=[("Opening hours", 1)]
    )
    assert get_locations(file_text) == [(1, ""), (2, "2.1 Opening hours")]


def test_vertical_gap_separates_paragraphs(read_pages):
    assert read_pages(["One", "Two", Line("Three", space_above=12)]).sections[0].text == "One\nTwo\n\nThree"


def test_line_end_hyphenation_is_removed(read_pages):
    file_text = read_pages(["An open-source main-", "tenance tool is open-", "source in Anglo-", "Saxon lands."])
    assert " ".join(get_lines(file_text)) == "An open-source maintenance tool is open-source in Anglo-Saxon lands."


def test_form_values_and_text_boxes_are_read(read_pages):
    file_text = read_pages(
        [BODY],
        fields=[("Frame number", "TW-881"), ("Colour", "")],
        annotations=["/FreeText /Contents (Closed in August)"],
    )
    assert get_lines(file_text) == [BODY, "Frame number: TW-881", "Closed in August"]


def test_partly_scanned_file_warns_with_page_numbers(read_pages):
    file_text = read_pages([BODY], [SCAN], [SCAN, "3"], [SCAN, BODY, BODY], *[[SCAN]] * 6)
    assert "no text on pages 2, 3, 5-10 " in file_text.warning
    assert "rag-tools[ocr]" in file_text.warning
    assert file_text.needs_ocr
    assert {section.page for section in file_text.sections if BODY in section.text} == {1, 4}


def test_scanned_file_is_rejected_with_page_numbers(read_pages):
    with pytest.raises(ReadError, match=r"pages 1, 2.*scanned.*OCR"):
        read_pages([SCAN], [SCAN])


def test_blank_file_has_no_sections(read_pages):
    assert read_pages([]).sections == ()


def test_password_protected_file_is_rejected(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", [[BODY]])
    encryption = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >> /Root"
    path.write_bytes(path.read_bytes().replace(b"/Root", encryption.encode()))
    with pytest.raises(ReadError, match=r"encrypted.*password"):
        read_file(path)


def test_concurrent_reads_match_sequential_reads(tmp_path):
    paths = [write_pdf(tmp_path / f"{number}.pdf", [[f"File {number}", BODY]] * 10) for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_file, paths)) == list(map(read_file, paths))


def test_page_labels_that_differ_from_page_numbers_are_kept(read_pages):
    file_text = read_pages(
        [BODY], [BODY], [BODY], catalog="/PageLabels << /Nums [0 << /S /r >> 2 << /S /D /St 3 >>] >>"
    )
    assert [section.page_label for section in file_text.sections] == ["i", "ii", ""]


def test_link_url_is_kept(read_pages):
    link = "/Link /Rect [50 783 96 797] /A << /S /URI /URI (https://example.com/form) >>"
    file_text = read_pages(["This form is required."], annotations=[link])
    assert get_lines(file_text) == ["This form is required. [This form](https://example.com/form)"]


@pytest.mark.parametrize(("state", "expected"), [("ON", [BODY, "Answer key"]), ("OFF", [BODY])])
def test_layer_is_read_only_if_it_is_on(read_pages, state, expected):
    catalog = f"/OCProperties << /OCGs [{LAYER}] /D << /{state} [{LAYER}] >> >>"
    assert get_lines(read_pages([BODY, b"/OC /L BDC", "Answer key", b"EMC"], catalog=catalog)) == expected
