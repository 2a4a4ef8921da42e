from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.documents.readers.conftest import get_lines, get_locations


def test_front_matter_gives_the_title_and_no_heading(read_content):
    file_text = read_content("a.md", '---\ntitle: "Guide"\ntags: leave\n---\nText.')
    assert (file_text.title, get_locations(file_text)) == ("Guide", [(None, "")])
    assert get_lines(file_text) == ['title: "Guide"', "tags: leave", "Text."]


def test_markdown_data_url_is_removed(read_content):
    assert get_lines(read_content("a.md", f"![A map](data:image/png;base64,{'QUJD' * 99})")) == ["![A map]()"]


BLOCKS = [
    "# One",
    "## Two ##",
    "#hashtag",
    "Three\n=====",
    "Four\n---",
    "---",
    "words | and more",
    "- item\n---",
    "> # quoted",
    "```sh\n# comment\n\na | b\n--|--\n```",
    "````\n```\n# inner\n```\n````",
    "~~~\n```\n# comment\n~~~",
    "```code``` in a line",
    "<!--\n# hidden\n-->",
    "text\n\n    # indented",
    "a | b\n--|--\n1 | 2",
]


@given(st.lists(st.sampled_from(BLOCKS), max_size=8))
def test_markdown_headings_follow_commonmark(read_content, blocks):
    text = "Start." + "".join(f"\n\n{block}\n\nWords." for block in blocks)
    tokens = MarkdownIt().enable("table").parse(text)
    expected = [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and not token.level
    ]
    assert [section.heading.split(" > ")[-1] for section in read_content("a.md", text).sections[1:]] == expected


def test_markdown_table_keeps_extra_cells_and_following_paragraph(read_content):
    file_text = read_content("a.md", "| Item | Price |\n|-|-|\n| Tent \\| pegs | 40 | sale |\nPrices include tax.")
    assert get_lines(file_text)[1:] == ["Item: Tent | pegs | Price: 40 | sale", "Prices include tax."]
