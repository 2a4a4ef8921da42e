import pytest

from rag_tools.documents.readers import read_file
from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, get_locations
from tests.support.sample_files import replace_parts, write_epub


def test_epub_is_read_in_spine_order(tmp_path):
    chapters = {"z first.xhtml": "<h1>Départ</h1><p>One.</p>", "a.xhtml": "<h1>Arrival</h1><p>Two.</p>"}
    file_text = read_file(write_epub(tmp_path / "a.epub", chapters, title="Journey"))
    assert (file_text.title, get_lines(file_text)) == ("Journey", ["Départ", "One.", "Arrival", "Two."])
    assert get_locations(file_text) == [(None, "Départ"), (None, "Arrival")]


def test_epub_missing_chapter_is_reported(tmp_path):
    path = write_epub(tmp_path / "a.epub", {"a.xhtml": "One.", "b.xhtml": "Two."})
    file_text = read_file(replace_parts(path, {"text/a.xhtml": None}))
    assert get_lines(file_text) == ["Two."]
    assert "1 of its 2 chapters" in file_text.warning


def test_epub_rejects_drm_but_accepts_encrypted_fonts(tmp_path):
    path = write_epub(tmp_path / "a.epub", {"a.xhtml": "One."})
    encryption_xml = '<encryption><CipherReference URI="text/{}"/></encryption>'
    assert read_file(replace_parts(path, {"META-INF/encryption.xml": encryption_xml.format("font.otf")})).sections
    with pytest.raises(ReadError, match="DRM"):
        read_file(replace_parts(path, {"META-INF/encryption.xml": encryption_xml.format("a.xhtml")}))


@pytest.mark.parametrize("prefix", ["", "<iframe/>", "<textarea/>", "<style>/*<![CDATA[*/ p > a {} /*]]>*/</style>"])
def test_epub_cdata_is_text(tmp_path, prefix):
    path = write_epub(tmp_path / "a.epub", {"a.xhtml": f"{prefix}<p>Use <![CDATA[a < b && <c>]]> here.</p><p>Next</p>"})
    assert get_lines(read_file(path)) == ["Use a < b && <c> here.", "Next"]
