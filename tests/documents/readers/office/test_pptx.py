import pptx
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from tests.documents.readers.conftest import TABLE_LINES, fill_table, get_lines, get_locations, parse_file


def test_pptx_reads_titles_groups_tables_charts_and_notes_in_order(tmp_path):
    deck = pptx.Presentation()
    second, first = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    order = deck.slides._sldIdLst
    order.append(order[0])
    first.shapes.title.text, second.shapes.title.text = "Plan", "Figures"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    fill_table(second.shapes.add_table(3, 3, 0, 0, 900, 900).table)
    chart = CategoryChartData()
    chart.categories = ["May", "June"]
    chart.add_series("Sold", [5, 8])
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, chart)
    deck.save(tmp_path / "a.pptx")
    file_text = parse_file(tmp_path / "a.pptx")
    assert (file_text.title, get_locations(file_text)) == ("Plan", [(1, "Plan"), (2, "Figures")])
    assert get_lines(file_text) == [
        *("Plan", "Grouped", "Notes: Speak slowly", "Figures"),
        *(*TABLE_LINES, "Sold", "May | Sold: 5", "June | Sold: 8"),
    ]


def test_pptx_omits_hidden_slide_and_keeps_numbering(tmp_path):
    deck = pptx.Presentation()
    for title in ("Plan", "Layoffs", "Questions"):
        deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = title
    deck.slides[1].element.set("show", "0")
    deck.save(tmp_path / "deck.pptx")
    file_text = parse_file(tmp_path / "deck.pptx")
    assert get_locations(file_text) == [(1, "Plan"), (3, "Questions")]
    assert file_text.warning == "hidden, so left out: slide 2"
