import pytest

from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines

HTML_TABLE = "<table><tr><th>Item<th>Price<tr><td>Big tent<td>40</table>"


def test_html_gives_visible_text(read_content):
    file_text = read_content(
        "a.html",
        """<title>Shop</title><style>p {}</style><nav>Home</nav><script>track()</script><!-- draft -->
        <p>Caf&eacute; <b>op</b>en\n  late<br>daily<ul><li>one<li><p>two</ul><img alt="A map">
        <pre>if a:\n    b()</pre></body></html><p>Afterwards""",
    )
    assert file_text.title == "Shop"
    assert get_lines(file_text) == [
        "Café open late",
        "daily",
        "* one",
        "* two",
        "A map",
        "```",
        "if a:",
        "    b()",
        "```",
        "Afterwards",
    ]


def test_html_declared_encoding_is_used(read_content):
    assert get_lines(read_content("a.html", '<meta charset="koi8-r"><p>Да'.encode("koi8-r"))) == ["Да"]


def test_html_merged_cells_keep_column_names(read_content):
    file_text = read_content(
        "a.html",
        """<table><caption>Sales</caption><tr><th rowspan=2>Shop<th colspan=2>Spring<tr><th>Sold<th>Left
        <tr><td rowspan=2>Oslo<td>1<td>2<tr><td colspan=2>closed</table>""",
    )
    assert get_lines(file_text)[0] == "Sales"
    assert get_lines(file_text)[-2:] == [
        "Shop: Oslo | Spring Sold: 1 | Spring Left: 2",
        "Shop: Oslo | Spring Sold: closed",
    ]


def test_html_row_headers_are_not_column_names(read_content):
    file_text = read_content("a.html", "<table><tr><th>Colour<td>Red<tr><th>Size<td>Large</table>")
    assert get_lines(file_text) == ["Colour | Red", "Size | Large"]


def test_html_layout_table_keeps_headings(read_content):
    file_text = read_content(
        "a.html", f"<table><tr><td>Logo<td>Menu<tr><td>Side<td><h2>Prices</h2>{HTML_TABLE}</table>"
    )
    assert file_text.sections[-1].heading == "Prices"
    assert get_lines(file_text)[-1] == "Item: Big tent | Price: 40"


def test_html_unclosed_tags_are_read_up_to_nesting_limit(read_content):
    assert len(get_lines(read_content("a.html", "<div>line" * 2000))) == 2000
    with pytest.raises(ReadError, match=r"nested too deeply.*2,048"):
        read_content("a.html", "<div>line" * 3000)


def test_first_row_of_unmarked_property_table_is_not_header(read_content):
    markup = "<table><tr><td>Name<td>Alice<tr><td>City<td>Berlin<tr><td>Age<td>34</table>"
    assert get_lines(read_content("a.html", markup)) == ["Name | Alice", "City | Berlin", "Age | 34"]
