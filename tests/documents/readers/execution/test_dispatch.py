import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.documents.document import Section
from rag_tools.documents.readers import FileText, read_file
from rag_tools.documents.readers.common import limits
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines

SAMPLES = sorted((Path(__file__).parents[4] / "data" / "documents").iterdir())
TEXT_FORMATS = ["txt", "md", "rst", "html", "csv", "tsv", "json", "jsonl", "py"]
BINARY_FORMATS = ["pdf", "docx", "pptx", "xlsx", "epub"]
KEY_BODY = "QUJD" * 16


@pytest.mark.parametrize("extension", [*TEXT_FORMATS, *BINARY_FORMATS, "ipynb"])
def test_empty_file_has_no_sections(read_content, extension):
    assert read_content(f"a.{extension}", "") == FileText()


@pytest.mark.parametrize("extension", TEXT_FORMATS)
def test_whitespace_only_file_has_no_sections(read_content, extension):
    assert read_content(f"a.{extension}", "\ufeff \r\n\n") == FileText()


@pytest.mark.parametrize("extension", [*BINARY_FORMATS, "ipynb"])
def test_damaged_file_error_has_path_field_and_no_path_in_message(read_content, tmp_path, extension):
    with pytest.raises(ReadError, match="damaged") as error_info:
        read_content(f"a.{extension}", "This is not what its name says.")
    assert error_info.value.path == tmp_path / f"a.{extension}"
    assert str(tmp_path) not in str(error_info.value)


def test_missing_file_error_has_no_path_in_message(tmp_path):
    with pytest.raises(ReadError, match=r"^cannot be opened: No such file or directory$"):
        read_file(tmp_path / "gone.txt")


def test_unknown_extension_error_names_readers_option(read_content):
    with pytest.raises(ReadError, match=r"no reader for \.mp4 files.*readers="):
        read_content("a.mp4", "x")


def test_binary_data_with_text_extension_is_rejected(read_content):
    with pytest.raises(ReadError, match="not text"):
        read_content("a.txt", bytes(range(256)) * 8)


@pytest.mark.parametrize("name", ["NOTES.TXT", "README", "main.rs"])
def test_text_extension_is_case_insensitive_and_optional(read_content, name):
    assert get_lines(read_content(name, "    indented words")) == ["    indented words"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("The café is open until late.", "cp1252"),
        ("SKU+ABCDEFGH-1", "ascii"),
        ("a ~{<:Ky2;S{#,~} b", "ascii"),
        ("%PDF-1.7 is the header, café", "utf-8"),
        ("GIF89a is the signature", "ascii"),
        ("Größe und Maße", "cp1252"),
        ("café €5 東京", "utf-8"),
        ("café €5 東京", "utf-8-sig"),
        ("café €5 東京", "utf-16"),
        ("The café is open until late.", "utf-16-be"),
        ("Магазин открыт с девяти до шести, кроме воскресенья.", "cp1251"),
        ("Sklep jest czynny od dziewiątej do osiemnastej, oprócz świąt.", "cp1250"),
        ("営業時間は午前九時から午後六時までです。", "cp932"),
    ],
)
def test_encoding_is_detected(read_content, text, encoding):
    assert get_lines(read_content("a.txt", text.encode(encoding))) == [text]


def test_encoding_detection_uses_whole_file(read_content):
    assert get_lines(read_content("a.txt", "plain words\n" * 50_000 + "café €5"))[-1] == "café €5"


def test_control_characters_and_ansi_codes_are_removed(read_content):
    assert get_lines(read_content("a.log", "The \x1b[31mred\x1b[0m lamp is flick\xadering\r\nagain\rand again")) == [
        "The red lamp is flickering",
        "again",
        "and again",
    ]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.md", "before\n\n-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----\n\nafter"),
        ("a.json", '["before", "-----BEGIN PRIVATE KEY-----\\n{0}\\n-----END PRIVATE KEY-----\\n", "after"]'),
        ("a.py", '# before\nK = "-----BEGIN PRIVATE KEY-----\\n{0}\\n-----END PRIVATE KEY-----"  # after'),
        ("a.txt", "before, after\n-----BEGIN OPENSSH PRIVATE KEY-----\n{0}\n{0}"),
    ],
)
def test_private_key_is_removed_from_any_format(read_content, name, template):
    file_text = read_content(name, template.format(KEY_BODY))
    text = " ".join(get_lines(file_text))
    assert "QUJD" not in text
    assert "before" in text
    assert "after" in text
    assert "private key" in file_text.warning


def test_prose_about_private_keys_is_kept(read_content):
    text = "It starts with -----BEGIN PRIVATE KEY----- and ends with -----END PRIVATE KEY-----."
    assert read_content("a.txt", text) == FileText((Section(text),))


def test_custom_reader_may_return_text_or_sections(read_content):
    assert get_lines(read_content("a.RTF", "x", readers={".rtf": lambda path: path.read_text() * 2})) == ["xx"]
    sections = read_content(
        "a.tar.gz", "x", readers={"tar.gz": lambda _: iter([Section("one", 3, "H"), "two"])}
    ).sections
    assert sections == (Section("one", 3, "H"), Section("two"))


def test_custom_reader_overrides_built_in_reader(read_content):
    assert get_lines(read_content("a.pdf", "x", readers={".pdf": lambda _: "from OCR"})) == ["from OCR"]


def test_custom_reader_error_has_no_path_in_message(read_content, tmp_path):
    def raise_error(path):
        raise ValueError(f"cannot parse {path}")

    with pytest.raises(ReadError, match=r"ValueError: cannot parse a\.rtf") as error_info:
        read_content("a.rtf", "x", readers={".rtf": raise_error})
    assert str(tmp_path) not in str(error_info.value)
    with pytest.raises(ReadError, match="must return text"):
        read_content("a.rtf", "x", readers={".rtf": lambda _: None})


@pytest.mark.parametrize(("name", "limit"), [("a.txt", limits.MAX_TEXT_BYTES), ("a.pdf", limits.MAX_FILE_BYTES)])
def test_file_over_size_limit_is_rejected(tmp_path, name, limit):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limit + 1)
    with pytest.raises(ReadError, match=f"too large.*{limit // 1_000_000:,} MB"):
        read_file(tmp_path / name)


def test_output_over_size_limit_is_rejected(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100_000)
    with pytest.raises(ReadError, match="too large: its text"):
        read_content("a.md", f"| {'name ' * 1000} | b |\n|-|-|\n" + "|1|2|\n" * 1000)


@given(st.sampled_from(SAMPLES), st.integers(0, 10**6), st.binary(max_size=20))
def test_corrupted_file_gives_encodable_text_or_read_error(tmp_path, sample, offset, replacement):
    path = Path(shutil.copy(sample, tmp_path))
    assert read_file(path).sections  # The intact copy is readable, so a ReadError below is due to the corruption.
    data = sample.read_bytes()
    offset %= len(data)
    path.write_bytes(data[:offset] + replacement + data[offset + 10 :])
    with contextlib.suppress(ReadError):
        assert all(section.text.encode().strip() for section in read_file(path).sections)


def test_custom_reader_page_must_be_integer(read_content):
    (section,) = read_content("a.x", "x", readers={".x": lambda path: [Section("text", np.int64(3), None)]}).sections
    assert (type(section.page), section.page, section.heading) == (int, 3, "")
    with pytest.raises(ReadError, match="an int as its page"):
        read_content("a.x", "x", readers={".x": lambda path: [Section("text", "iv")]})


@pytest.mark.parametrize("extension", TEXT_FORMATS)
def test_ambiguous_encoding_is_reported(read_content, extension):
    text = '"5 µg ± 2"'
    file_text = read_content(f"a.{extension}", text.encode("cp1252"))
    assert file_text.sections
    assert re.fullmatch(r"ambiguous encoding: read as \S+, .* save it as UTF-8", file_text.warning)
    assert read_content(f"a.{extension}", text).warning == ""
