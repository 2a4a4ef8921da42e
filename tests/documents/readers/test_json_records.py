import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_tools.errors import ReadError
from tests.documents.readers.conftest import get_lines, get_locations

RECORDS = ['{"item": "Caf\\u00e9", "price": 4.50}', '{"item": "Tent", "size": {"cm": [2, 3]}, "gone": null}']


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("text", ["\n\n".join(RECORDS), f"[{','.join(RECORDS)}]"])
def test_each_record_is_a_line_with_its_keys(read_content, name, text):
    file_text = read_content(name, text)
    assert get_lines(file_text) == ["item: Café | price: 4.50", "item: Tent | size.cm: 2, 3"]
    assert not file_text.warning


def test_nested_values_keep_their_path(read_content):
    file_text = read_content("a.json", '{"shop": {"open": true, "staff": [{"role": "mechanic", "hours": 38}]}}')
    assert get_lines(file_text) == ["shop.open: true", "shop.staff: role: mechanic | hours: 38"]


def test_array_of_arrays_is_a_table(read_content):
    assert get_lines(read_content("a.json", '[["Item", "Price"], ["Tent", 40]]'))[-1] == "Item: Tent | Price: 40"


def test_invalid_line_is_kept_and_reported(read_content):
    file_text = read_content("a.jsonl", '{"a": "one"}\n{"a": "tw\n{"a": "three"}')
    assert get_lines(file_text) == ["a: one", '{"a": "tw', "a: three"]
    assert "line 2" in file_text.warning


def test_lone_surrogate_is_removed(read_content):
    assert get_lines(read_content("a.json", '{"a": "cut \\ud83d"}')) == ["a: cut "]


@pytest.mark.parametrize("depth", [300, 100_000])
def test_nesting_over_limit_is_rejected(read_content, depth):
    with pytest.raises(ReadError, match=r"nested too deeply.*256"):
        read_content("a.json", '{"a":' * depth + "1" + "}" * depth)


def test_nesting_below_the_limit_is_read(read_content):
    assert get_lines(read_content("a.json", '{"a":' * 250 + '"deep"' + "}" * 250))[0].endswith("a.a: deep")


words = st.text("abcé", min_size=1, max_size=6)


@given(st.recursive(words, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("XYZ"), inner)))
def test_no_value_is_lost(read_content, value):
    text = " ".join(get_lines(read_content("a.json", json.dumps(value))))
    for string in json.dumps(value, ensure_ascii=False).split('"')[1::2]:
        assert string in text or string in "XYZ"


def test_notebook_gives_markdown_code_and_text_output(read_content):
    table = "<table><tr><th>Item</th><th>Price</th></tr><tr><td>Tent</td><td>40</td></tr></table>"
    outputs = [
        {"text": ["printed\n"]},
        {"data": {"image/png": "QUJD", "text/plain": ["<Figure size 640x480>"]}},
        {"data": {"text/html": [table], "text/plain": ["Item Price"]}},
        {"ename": "KeyError", "evalue": "'a'", "traceback": ["long"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Sales\n", "Prose."]},
        {"cell_type": "code", "source": "# no heading\nshow()", "outputs": outputs},
    ]
    file_text = read_content("a.ipynb", json.dumps({"cells": cells}))
    assert get_locations(file_text) == [(None, "Sales")]
    assert get_lines(file_text) == [
        *("Sales", "Prose.", "```", "# no heading", "show()", "```", "printed"),
        *("Item | Price", "Item: Tent | Price: 40", "KeyError: 'a'"),
    ]
