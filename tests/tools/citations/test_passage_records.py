from dataclasses import fields

import pytest

from rag_tools import Passage
from rag_tools.tools.citations.formatting import format_passages
from rag_tools.tools.citations.passage_records import compact_passage_record, deserialize_passage, serialize_passage

PASSAGE = Passage("Leave is 25 days.\nAsk first.", "leave.md", page=3, metadata={"team": "hr"}, number=1)
CONTENT = format_passages([PASSAGE])


def test_record_has_every_field_of_a_passage():
    assert serialize_passage(PASSAGE).keys() == {field.name for field in fields(Passage)}


@pytest.mark.parametrize("prefix", ["", "Results follow.\n\n"])
def test_compact_record_reads_its_text_from_the_content(prefix):
    record = compact_passage_record(serialize_passage(PASSAGE), CONTENT)
    assert "text" not in record
    assert deserialize_passage(record, prefix + CONTENT) == PASSAGE


def test_edited_quotation_gives_empty_text():
    record = compact_passage_record(serialize_passage(PASSAGE), CONTENT)
    passage = deserialize_passage(record, CONTENT.replace("25", "99"))
    assert (passage.text, passage.source) == ("", "leave.md")


def test_text_that_the_content_does_not_quote_is_kept():
    truncated_content = CONTENT[:-5]
    record = compact_passage_record(serialize_passage(PASSAGE), truncated_content)
    assert deserialize_passage(record, truncated_content) == PASSAGE
