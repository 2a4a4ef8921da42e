import lxml.html
from hypothesis import given
from hypothesis import strategies as st

from rag_tools import Passage
from rag_tools.web.safe_html import render_markdown

SOURCES = [Passage("Text.", f'"><img src=x>{number}.md') for number in range(3)]
FRAGMENTS = [
    *'[]()!<>`*"\\\n |\ufdd0\ud800',
    *("[1]", "[0]", "[2-9]", "[\ufdd09]", "![a](http://a.test/b)", "[a](javascript:b)", "[a](//a.test)", "[a]: data:b"),
    *("<script>", "<img src=x onerror=y>", "<http://a.test>", "```", "&lt;", "](", "\n\n", "    "),
]


def parse_html(text):
    return lxml.html.fragment_fromstring(render_markdown(text, SOURCES), create_parent=True)


def test_citations_become_links_except_in_code():
    root = parse_html("Yes [1, 3]. Also [2][9] and `rows[1]`.\n\n```\n[2]\n```\n\n| a |\n|-|\n| b [2] |")
    assert root.xpath("//a/@data-number") == ["1", "3", "2", "2"]
    assert root.xpath("//code/text()") == ["rows[1]", "[2]\n"]
    assert "[9]" in root.text_content()


def test_only_web_and_mail_links_are_kept():
    root = parse_html("[a](https://a.test) [b](mailto:b@a.test) [c](/documents) [d](file:///d) ![e](https://a.test/e)")
    assert root.xpath("//a/@href") == ["https://a.test", "mailto:b@a.test"]
    assert "[image: e]" in root.text_content()


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_output_has_only_inert_elements(text):
    for element in parse_html(text).iterdescendants():
        assert element.tag in {"p", "a", "em", "strong", "code", "pre", "blockquote", "ul", "li", "br", "hr"}
        assert set(element.attrib) <= {"class", "href", "title", "target", "rel", "aria-label", "data-number"}
        assert element.get("href", "#").startswith(("#", "http://"))
