import io
import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from examples import langchain_agent, langchain_chatbot, langchain_fastapi
from tests.support.chat_server import call


@pytest.fixture(autouse=True)
def endpoint(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("RAG_TOOLS_MODEL", "scripted")


def test_agent_example_selects_tools_and_prints_progress(server, capsys):
    server.add(call("track_order", order_id="TW-10482"), "It is on its way.")
    langchain_agent.main("Where is my order TW-10482?")
    assert len(server.requests[0].tool_names) == 3
    assert server.requests[1].tool_replies == ['{"item":"rear light","status":"out for delivery"}']
    assert capsys.readouterr().out == "... Looking up TW-10482\nIt is on its way.\n"


def test_chatbot_example_prints_sources_and_keeps_history(server, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("How long does charging take?\nThanks.\n\n"))
    server.add(call("search_documents", query="battery charging time"), "A few hours [1].", "You are welcome.")
    langchain_chatbot.main(str(Path(__file__).parents[3] / "data" / "documents"))
    assert "A few hours [1].\n[1] e-bike-manual.pdf, page 1" in capsys.readouterr().out
    assert [message["role"] for message in server.requests[2].messages].count("user") == 2


@pytest.fixture
def post_json(backend):
    def post(path, token, body):
        response = backend.post(path, json=body, headers={"Authorization": f"Bearer {token}"})
        *chunks, summary = map(json.loads, response.text.splitlines())
        return {"chunks": [chunk["text"] for chunk in chunks], **summary}

    return post


@pytest.fixture
def backend(monkeypatch, tmp_path):
    monkeypatch.setenv("API_TOKENS", json.dumps({"a": "acme", "b": "globex"}))
    monkeypatch.delenv("RAG_TOOLS_MODEL")
    with TestClient(langchain_fastapi.create_app(str(tmp_path / "index"))) as client:
        yield client


def test_backend_streams_answer_with_link_to_tenants_own_upload(server, backend, post_json):
    for token, days in (("a", "ten"), ("b", "sixty")):
        files = {"file": ("refund policy.md", f"# Refunds\n\nRefunds take {days} days.".encode())}
        assert backend.post("/documents", files=files, headers={"Authorization": f"Bearer {token}"}).is_success
    server.add(call("search_documents", query="How long do refunds take?"), "Ten days [1].")
    reply = post_json("/chats/1/messages", "a", {"text": "How long do refunds take?"})

    assert len(reply["chunks"]) > 1
    assert "".join(reply["chunks"]) == "Ten days [1]."
    assert "ten days" in str(server.requests[1])
    assert "sixty" not in str(server.requests)
    [citation] = reply["citations"]
    assert "ten days" in backend.get(citation["url"], headers={"Authorization": "Bearer a"}).text
    assert backend.get(citation["url"], headers={"Authorization": "Bearer unknown"}).status_code == 401
    assert backend.get("/documents/missing.md", headers={"Authorization": "Bearer a"}).status_code == 404
    response = backend.post(
        "/documents", files={"file": ("a.pdf", b"not a PDF")}, headers={"Authorization": "Bearer a"}
    )
    assert response.status_code == 422


def test_backend_refunds_only_after_approval_by_same_tenant(server, post_json):
    server.add(call("issue_refund", order_id="7"))
    [approval_id] = post_json("/chats/1/messages", "a", {"text": "Refund order 7."})["approvals"]
    post_json("/chats/1/messages", "b", {"text": "Hello."})
    post_json("/chats/1/approvals", "b", {approval_id: True})
    assert "Refunded" not in str(server.requests)
    assert post_json("/chats/1/approvals", "a", {approval_id: True})["approvals"] == {}
    assert server.requests[-1].tool_replies == ["Refunded order 7 of acme."]
