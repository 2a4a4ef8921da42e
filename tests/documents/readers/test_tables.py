import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.documents.readers.conftest import get_lines

ROWS = ["Item: Café | Price: 4,50 | Stock: 3", "Item: Tent | Price: 40,00 | Stock: 7"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'Item,Price,Stock\nCafé,"4,50",3\nTent,"40,00",7\n',
        'Item, Price, Stock\r\nCafé, "4,50", 3\r\nTent, "40,00", 7',
        "Item;Price;Stock\nCafé;4,50;3\nTent;40,00;7\n",
        "sep=;\nItem;Price;Stock\nCafé;4,50;3\nTent;40,00;7\n",
        "Item\tPrice\tStock\nCafé\t4,50\t3\nTent\t40,00\t7\n",
        "Item|Price|Stock\nCafé|4,50|3\nTent|40,00|7\n",
        "Stock list, spring\nExported:;1 May\n\nItem;Price;Stock\nCafé;4,50;3\nTent;40,00;7\n",
        ";Item;Price;Stock;\n;;;;\n;Café;4,50;3;\n\n;Tent;40,00;7;\n",
    ],
)
def test_rows_keep_column_names_in_any_dialect_and_encoding(read_content, text, encoding):
    assert get_lines(read_content("a.csv", text.encode(encoding)))[-2:] == ROWS


def test_numeric_first_row_is_not_header(read_content):
    assert get_lines(read_content("a.csv", "1,Tent,40\n2,Rope,12\n")) == ["1 | Tent | 40", "2 | Rope | 12"]


@pytest.mark.parametrize("names", [("2022", "2023", "2024"), ("8", "10", "12")])
def test_years_and_ascending_integers_can_be_column_names(read_content, names):
    file_text = read_content("a.csv", f"Item,{','.join(names)}\nShoe,5,3,9\n")
    assert get_lines(file_text)[-1] == "Item: Shoe | {}: 5 | {}: 3 | {}: 9".format(*names)


def test_empty_cell_does_not_shift_columns(read_content):
    assert get_lines(read_content("a.csv", "a,b,c\nx,,z,extra\n"))[-1] == "a: x | c: z | extra"


def test_single_column_keeps_its_name(read_content):
    assert get_lines(read_content("a.csv", "City\nOslo\nBergen\n")) == ["City", "City: Oslo", "City: Bergen"]


def test_second_table_has_its_own_header(read_content):
    file_text = read_content("a.csv", "Item,Price\nTent,40\n\nCity,Staff\nOslo,12\n")
    assert get_lines(file_text) == ["Item | Price", "Item: Tent | Price: 40", "City | Staff", "City: Oslo | Staff: 12"]


def test_row_of_missing_values_after_empty_row_is_not_header(read_content):
    assert (
        get_lines(read_content("a.csv", "Item,Price\nTent,40\n\nRope,n/a\nLamp,12\n"))[-1] == "Item: Lamp | Price: 12"
    )


def test_two_header_rows_are_joined(read_content):
    file_text = read_content("a.csv", ",Spring,,Autumn,\nShop,Sold,Left,Sold,Left\nOslo,1,2,3,4\n")
    assert get_lines(file_text)[-1] == "Shop: Oslo | Spring Sold: 1 | Spring Left: 2 | Autumn Sold: 3 | Autumn Left: 4"


def test_very_long_cell_is_read(read_content):
    assert get_lines(read_content("a.csv", "id,text\n1," + "word " * 50_000))[-1].count("word") == 50_000


cells = st.text("abcé ,;|\t\"'\n", min_size=1, max_size=8).filter(str.strip)


@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(read_content, rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("One", "Two", "Three"), *rows])
    expected = ["One: {} | Two: {} | Three: {}".format(*(" ".join(cell.split()) for cell in row)) for row in rows]
    assert get_lines(read_content("a.csv", file.getvalue()))[1:] == expected


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("cell", ['"5 inch', '5" nail', '"Best" nail', '"'])
def test_stray_quote_is_literal_text(read_content, delimiter, cell):
    rows = [("Item", "Size", "Price"), ("Nail", cell, "1"), ("Bolt", "M8", "2"), ("Nut", '"M6"', "3")]
    assert get_lines(read_content("a.csv", "\n".join(map(delimiter.join, rows))))[1:] == [
        f"Item: Nail | Size: {cell} | Price: 1",
        "Item: Bolt | Size: M8 | Price: 2",
        "Item: Nut | Size: M6 | Price: 3",
    ]


def test_two_stray_quotes_do_not_merge_tsv_rows(read_content):
    file_text = read_content("a.tsv", 'Item\tSize\nNail\t"5 inch\nBolt\tM8\nPipe\t12"\nNut\t"two\nlines"\n')
    assert get_lines(file_text)[1:] == [
        'Item: Nail | Size: "5 inch',
        "Item: Bolt | Size: M8",
        'Item: Pipe | Size: 12"',
        "Item: Nut | Size: two lines",
    ]
