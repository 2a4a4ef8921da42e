import copy
import pickle
from base64 import b64encode

import pytest

from rag_tools import Image, Passage, ToolResult, tool

JPEG = b"\xff\xd8\xff\xe0\x00\x10JFIF"
BLOCK = {
    "type": "search_result",
    "source": "https://docs.example/leave",
    "title": "Leave",
    "content": [{"type": "text", "text": "27 days. " * 40}],
    "citations": {"enabled": True},
}


@pytest.mark.parametrize("data", [JPEG, bytearray(JPEG), b64encode(JPEG)])
def test_image_encodes_bytes_and_detects_their_type(data):
    image = Image(data)
    assert image.uri == f"data:image/jpeg;base64,{b64encode(JPEG).decode()}"
    assert image == Image.from_bytes(JPEG) == copy.replace(image) == pickle.loads(pickle.dumps(image))


@pytest.mark.parametrize("format", ["responses", "anthropic"])
def test_unsupported_image_becomes_a_note(format):
    result = ToolResult.of([Image(b"<svg/>", "image/svg+xml"), Image(JPEG)])
    message = result.message(format)
    note, image_block = message.get("output") or message["content"]
    assert note["text"] == "[image: image/svg+xml, not shown in a tool reply]"
    assert "jpeg" in str(image_block)
    assert len(result.message("mcp")["content"]) == 2


@pytest.mark.parametrize("annotations", [{}, {"return": list[dict]}])
def test_search_result_blocks_pass_through_to_anthropic_only(annotations):
    def search():
        return [BLOCK]

    search.__annotations__ = annotations
    result = tool(search).call()
    assert result.message("anthropic")["content"] == [BLOCK]
    assert result.message("openai")["content"].startswith("[1] https://docs.example/leave, Leave\n27 days.")
    assert result.sources[0].url == BLOCK["source"]
    assert "Truncated" in tool(search, max_result_characters=250).call().message("anthropic")["content"]


@pytest.mark.parametrize("annotations", [{}, {"return": dict}])
def test_lone_surrogate_in_json_result_is_replaced(annotations):
    def list_files():
        return {"name": "a\udce9"}

    list_files.__annotations__ = annotations
    result = tool(list_files).call()
    assert not result.is_error
    assert result.content.encode().startswith(b'{"name":"a')


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ({"page": 2, "page_label": "ix"}, "a.pdf, page ix"),
        ({"start_line": 3, "end_line": 9}, "a.pdf, lines 3-9"),
        ({"start_line": 3, "end_line": 3}, "a.pdf, line 3"),
    ],
)
def test_citation_shows_the_location(location, expected):
    assert Passage("text", "a.pdf", **location).citation == expected
