import io

import pytest
from PIL import Image, ImageDraw, ImageFont

from rag_tools import KnowledgeBase
from rag_tools.documents.readers import read_file
from rag_tools.documents.readers.common import limits
from rag_tools.documents.readers.ocr import availability, recognition
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, parse_file
from tests.support.sample_files import write_pdf

LINES = ["The shop opens at nine", "and closes before dinner"]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_TOOLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def draw_page(mode="RGB", background="white", lines=LINES):
    image = Image.new(mode, (360, 200), background)
    ImageDraw.Draw(image).multiline_text((20, 40), "\n".join(lines), "black", ImageFont.load_default(26), spacing=10)
    return image


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("angle", [180, 270])
def test_rotated_image_is_read_in_order(read_content, cache_directory, angle):
    assert get_lines(read_content("a.png", encode_image(draw_page().rotate(angle, expand=True), "PNG"))) == LINES


def test_line_end_hyphenation_is_removed(read_content, cache_directory):
    image = draw_page(lines=["The shop needs main-", "tenance every spring"])
    assert get_lines(read_content("a.png", encode_image(image, "PNG"))) == ["The shop needs maintenance every spring"]


def test_result_is_cached_without_readable_text(read_content, cache_directory, monkeypatch):
    data = encode_image(draw_page("RGBA", (0, 0, 0, 0)), "PNG")
    assert get_lines(read_content("a.png", data)) == LINES

    monkeypatch.setattr(recognition, "_load_engine", lambda: pytest.fail("recognized again"))
    assert get_lines(read_content("renamed.png", data)) == LINES
    (entry,) = (cache_directory / "ocr").iterdir()
    assert b"shop" not in entry.read_bytes()


def test_scanned_pdf_is_recognized_in_worker(tmp_path, cache_directory, monkeypatch):
    monkeypatch.setattr(limits, "BASE_MEMORY_BYTES", 100 * limits.MEGABYTE)  # Too little without the OCR allowance.
    (path := tmp_path / "a.pdf").write_bytes(encode_image(draw_page(), "PDF", resolution=200))
    file_text = read_file(path)
    assert (get_lines(file_text), file_text.sections[0].page, file_text.warning) == (LINES, 1, "")


def test_page_with_text_is_not_recognized(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "recognize_page", lambda image: pytest.fail("recognized"))
    assert get_lines(parse_file(write_pdf(tmp_path / "a.pdf", [LINES, []]))) == LINES


def test_image_without_extra_names_extra(read_content, without_ocr):
    with pytest.raises(ReadError, match=r"rag-tools\[ocr\]"):
        read_content("a.jpg", b"x")


def test_oversized_image_is_rejected_before_decoding(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ReadError, match="limit of 1,000 pixels"):
        read_content("a.png", encode_image(draw_page(), "PNG")[:100])


def test_too_many_pages_are_rejected_before_recognition(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OCR_PAGES", 1)
    with pytest.raises(ReadError, match="2 scanned pages"):
        read_content("a.tif", encode_image(draw_page(), "TIFF", save_all=True, append_images=[draw_page()]))


def test_truncated_image_is_reported_as_damaged(read_content):
    with pytest.raises(ReadError, match="damaged"):
        read_content("a.png", encode_image(draw_page(), "PNG")[:300])


def test_sync_reads_skipped_image_once_extra_is_installed(tmp_path, monkeypatch):
    (directory := tmp_path / "files").mkdir()
    (directory / "sign.png").write_bytes(encode_image(draw_page(), "PNG"))
    kb = KnowledgeBase(tmp_path / "index")
    with monkeypatch.context() as patch:
        patch.setattr(availability, "find_spec", lambda name: None)
        assert "rag-tools[ocr]" in kb.sync(directory).skipped["sign.png"]

    assert kb.sync(directory).added == ["sign.png"]
    assert kb.search("shop opens")[0].text.split("\n") == LINES
