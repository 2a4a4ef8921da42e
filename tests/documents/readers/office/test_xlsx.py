import datetime
import tracemalloc

import pytest
import xlsxwriter

from tests.documents.readers.conftest import TABLE, TABLE_LINES, get_lines, get_locations, parse_file


@pytest.fixture
def workbook(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "a.xlsx")


def save_and_parse(workbook):
    workbook.close()
    return parse_file(workbook.filename)


def test_xlsx_sheet_is_section_with_rows_displayed_notes_and_text_boxes(workbook):
    workbook.add_worksheet("Unused")
    sheet = workbook.add_worksheet("Stock")
    sheet.merge_range("B1:D1", "Spring count")
    for number, row in enumerate(TABLE, 1):
        sheet.write_row(number, 1, row)
    sheet.merge_range("B3:B4", "Oslo")
    sheet.write_comment("D3", "On offer", {"visible": True})
    sheet.write_comment("D4", "Could go down to 10")
    sheet.insert_textbox("G1", "Boxed")
    file_text = save_and_parse(workbook)
    assert get_locations(file_text) == [(2, "Stock")]
    assert get_lines(file_text) == ["Stock", "Spring count", *TABLE_LINES, "Note on D3: On offer", "Boxed"]


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234567890123, "#,##0", "1234567890123"),
        (0.07, "0.0%", "7%"),
        (7, '0"%"', "7%"),
        (120, "[$R$-416] #,##0.00", "R$ 120"),
        (120, "[$HK$-C04]#,##0.00", "HK$120"),
        (120, r"#,##0.00\ [$CHF-807]", "120 CHF"),
        (120, '"US$"#,##0', "US$120"),
        (-120, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "-$120"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$0"),
        (-120, "#,##0;[Red]-#,##0", "-120"),
        (-120, '0" Cr";0" Dr"', "120 Dr"),
        (0, '0;-0;"Free"', "Free"),
        (2.5, '0.0" kg"', "2.5 kg"),
        (2.5, r"0.0\ \m", "2.5 m"),
        (2.5, '0.0" (net)"', "2.5 (net)"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (2_500_000, "#,##0,", "2500000"),
        (2500, '[>=1000000]0.0,,"M";[>=1000]0.0,"k";0', "2.5k"),
        (12345678, "000-00-0000", "012-34-5678"),
        (1.5, "# ?/?", "1.5"),
        (12000, "0.00E+00", "12000"),
        (12.5, "#,##0.00 [$€-407]", "€12.5"),
        (501, "00000", "00501"),
        (True, "General", "TRUE"),
        ("one\r\ntwo", "General", "one two"),
        (datetime.date(2024, 3, 1), "dd/mm/yy", "2024-03-01"),
        (datetime.datetime(2024, 3, 1, 9, 30), "dd/mm/yy hh:mm", "2024-03-01 09:30:00"),
        (0.375, "hh:mm", "09:00"),
        (1.5, "[h]:mm", "36:00:00"),
    ],
)
def test_xlsx_applies_number_format(tmp_path, value, code, expected, date_1904):
    workbook = xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": date_1904})
    workbook.add_worksheet().write(0, 0, value, workbook.add_format({"num_format": code}))
    assert get_lines(save_and_parse(workbook))[1:] == [expected]


def test_xlsx_formula_gives_cached_result(workbook):
    sheet = workbook.add_worksheet()
    sheet.write_formula("A1", "=6*7", value=42)
    sheet.write_formula("B1", "=6*8", value="")
    assert get_lines(save_and_parse(workbook))[1:] == ["42 | =6*8"]


def test_xlsx_memory_does_not_depend_on_cell_position(workbook):
    sheet = workbook.add_worksheet()
    sheet.write("A1", "near")
    sheet.write("XFD1048576", "far")
    assert get_lines(save_and_parse(workbook))[1:] == ["near", "far"]
    tracemalloc.start()
    parse_file(workbook.filename)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


def test_xlsx_omits_hidden_sheets_and_columns_but_reads_collapsed_groups(workbook):
    visible, hidden, very_hidden = map(workbook.add_worksheet, ["Prices", "Pay", "Keys"])
    visible.write_row(0, 0, ["Item", "Cost", "Margin", "Price", "Stock"])
    visible.write_row(1, 0, ["Tent", 25, 15, 40, 3])
    visible.set_column("B:C", options={"hidden": True})
    visible.set_column("E:E", options={"hidden": True, "level": 1})
    visible.set_row(1, options={"hidden": True, "level": 1})
    for sheet in (hidden, very_hidden):
        sheet.write(0, 0, "secret")
    hidden.hide()
    very_hidden.very_hidden()
    workbook.close()
    file_text = parse_file(workbook.filename)
    assert get_lines(file_text) == ["Prices", "Item | Price | Stock", "Item: Tent | Price: 40 | Stock: 3"]
    assert file_text.warning == "hidden, so left out: sheets 2, 3"
