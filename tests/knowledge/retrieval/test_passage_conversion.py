from rag_tools import as_passage


def test_lines_url_and_page_label_are_read_from_metadata():
    fields = {"start_line": 3, "end_line": 9, "url": "https://docs.example/a", "page": 4, "page_label": "iv"}
    passage = as_passage({"text": "Text.", "metadata": {"source": "a.md", **fields}})
    assert {name: getattr(passage, name) for name in fields} == fields
