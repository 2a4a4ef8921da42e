import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.documents.definitions import split_at_definitions

PYTHON = '''import re

PATTERN = "\\d"


class Cart:
    """The items of an order."""

    # Tax is added later.
    @property
    def total(self):
        def get_price(item):
            return item.price

        return sum(map(get_price, self.items))


if re:

    async def checkout(cart):
        text = """
def imitation():
    pass
"""
'''
SOURCE_BY_LANGUAGE = {
    "ts": "export class Cart {\n  items = [];\n\n  async total(tax: number): Promise<number> {\n    if (tax) {\n"
    "      return 1;\n    }\n  }\n}\n\nexport const checkout = async (cart) => {\n  pay(cart);\n};\n",
    "java": "public class Cart {\n    private int count;\n\n    /** Adds. */\n    @Override\n"
    "    public List<Item> total(int tax)\n    {\n        return items;\n    }\n}\n\n"
    "static void checkout(Cart cart) {\n    pay(cart);\n}\n",
    "go": "type Cart struct {\n\tcount int\n}\n\nfunc (c *Cart) total() int {\n\treturn 1\n}\n\n"
    "func checkout(c Cart) {\n\tpay(c)\n}\n",
    "rs": "pub struct Cart {\n    count: u8,\n}\n\nimpl Priced for Cart {\n    pub fn total(&self) -> u8 {\n        1\n"
    "    }\n}\n\npub(crate) async fn checkout(cart: Cart) {\n    pay(cart);\n}\n",
    "rb": "class Cart\n  attr_reader :items\n\n  def total\n    1\n  end\nend\n\n"
    "def checkout(cart)\n  pay(cart)\nend\n",
    "py": "class Cart:\n    count = 0\n\n    def total(self):\n        print 'Python 2'\n\n"
    "def checkout(cart):\n    pay(cart)\n",
}


def split_source(text, language):
    return [(name, text[start:end].strip("\n")) for start, end, name in split_at_definitions(text, language)]


def test_python_is_split_at_definitions_with_their_comments_and_decorators():
    segments = dict(split_source(PYTHON, "py")[1:])
    assert list(segments) == ["Cart", "Cart.total", "", "checkout"]
    assert segments["Cart.total"].startswith("    # Tax is added later.\n    @property")
    assert segments["Cart.total"].endswith("self.items))")
    assert "imitation" in segments["checkout"]


@pytest.mark.parametrize("language", SOURCE_BY_LANGUAGE)
def test_other_languages_are_split_by_indentation(language):
    segments = split_source(SOURCE_BY_LANGUAGE[language], language)
    assert [name for name, _ in segments] == ["Cart", "Cart.total", "checkout"]
    assert "pay(c" in segments[-1][1]


@given(
    st.lists(st.sampled_from([*"".join(SOURCE_BY_LANGUAGE.values()).split("\n"), "\r", "\0"])).map("\n".join),
    st.sampled_from(["py", "c"]),
)
def test_segments_cover_the_source_in_order(text, language):
    assert "".join(text[start:end] for start, end, _ in split_at_definitions(text, language)) == text
