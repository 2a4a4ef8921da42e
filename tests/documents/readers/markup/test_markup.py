import pytest

from tests.documents.readers.conftest import get_lines

HTML_TABLE = "<table><tr><th>Item<th>Price<tr><td>Big tent<td>40</table>"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "# Guide\nOne.\n## Leave ##\n### **Sick** [days](x)<a name='s'></a>\nTwo.\n\nPay\n---\nThree."),
        ("a.rst", "=====\nGuide\n=====\nOne.\n\nLeave\n=====\n\nSick days\n---------\nTwo.\n\nPay\n===\nThree."),
        ("a.html", "<h1>Guide</h1>One.<h2>Leave</h2><h3><b>Sick</b> days<a>¶</a></h3>Two.<h2>Pay</h2>Three."),
    ],
)
def test_section_heading_is_full_path(read_content, name, text):
    file_text = read_content(name, text)
    assert file_text.title == "Guide"
    assert [(section.heading, section.text) for section in file_text.sections] == [
        ("Guide", "Guide\n\nOne."),
        ("Guide > Leave > Sick days", "Leave\n\nSick days\n\nTwo."),
        ("Guide > Pay", "Pay\n\nThree."),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "| Item | Price |\n|:--|--:|\n| Big tent | 40 |"),
        ("a.md", "Item | Price\n--- | ---\nBig tent | 40"),
        ("a.md", HTML_TABLE),
        ("a.html", HTML_TABLE),
        ("a.html", "<table><tr><td>Item<td>Price<tr><td><p>Big<p>tent<td>40</table>"),
        ("a.rst", "========  =====\nItem      Price\n========  =====\nBig tent  40\n========  ====="),
        ("a.rst", "+----+-----+\n|Item|Price|\n+====+=====+\n|Big |40   |\n|tent|     |\n+----+-----+"),
        ("a.rst", ".. list-table::\n   :header-rows: 1\n\n   * - Item\n     - Price\n   * - Big tent\n     - 40"),
        ("a.rst", '.. csv-table::\n   :header: "Item", "Price"\n\n   "Big tent", 40'),
    ],
)
def test_table_rows_keep_their_column_names(read_content, name, text):
    lines = get_lines(read_content(name, f"Before.\n\n{text}\n\nAfter."))
    assert lines == ["Before.", "Item | Price", "Item: Big tent | Price: 40", "After."]


def test_title_is_empty_with_several_top_level_headings(read_content):
    assert read_content("a.md", "# One\ntext\n# Two\ntext").title == ""


def test_sphinx_directives_and_tables_with_merged_cells_stay_as_written(read_content):
    text = ".. py:function:: pay()\n\n   Pays.\n\n+---+---+\n| a | b |\n+===+===+\n| both  |\n+-------+"
    assert read_content("a.rst", text).sections[0].text == text
