import asyncio
from contextlib import closing

import pytest

from rag_tools import Agent, Passage, RAGTool, ToolContext, tool
from rag_tools.web.chat_service import ChatService
from rag_tools.web.chat_store import ChatStore
from tests.support.chat_server import ChatServer, Reply, call


@tool(requires_approval=True)
def delete_file(path: str):
    """Delete a file."""
    return f"Deleted {path}"


@tool
async def clean_up(ctx: ToolContext):
    """Delete temporary files."""
    return (await delete_file.acall({"path": "nested"}, on_approval=ctx.on_approval, call_id=ctx.call_id)).content


@pytest.fixture
def model(monkeypatch):
    with ChatServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def create_service(model, tmp_path):
    """A function that returns a new service over the same database, as after a restart."""
    search = RAGTool(lambda query: [Passage(f"About {query}.", f"{query}.md", page=3)])
    with closing(ChatStore(tmp_path)) as store:
        yield lambda: ChatService(Agent("scripted", tools=[search, delete_file, clean_up]), store)


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def start_chat(service, approval_count=0):
    """Return a chat whose first answer has ended, or awaits `approval_count` approvals."""
    chat = service.open_chat("visitor")
    assert service.start_answer(chat, "Question")
    steps = chat.turns[0].steps
    await wait_until(lambda: not chat.is_answering or 0 < approval_count == sum(bool(step.decision) for step in steps))
    return chat


async def test_chat_is_restored_for_its_visitor_only(create_service, model):
    model.add(call("search_documents", query="leave"), "See [1].")
    chat = await start_chat(create_service())
    service = create_service()
    assert service.open_chat("visitor", chat.id) == chat
    assert chat.turns[0].sources[0].citation == "leave.md, page 3"
    assert service.open_chat("other", chat.id).turns == service.list_chats("other") == []
    service.delete_chat("other", chat.id)
    assert service.list_chats("visitor") == [(chat.id, "Question")]


async def test_parallel_approvals_are_decided_separately(create_service, model):
    model.add([call("delete_file", path="a"), call("delete_file", path="b")], "Done.")
    chat = await start_chat(create_service(), approval_count=2)
    first, second = chat.turns[0].steps
    second.submit_decision(True)
    first.submit_decision(False)
    await wait_until(lambda: not chat.is_answering)
    assert (first.summary, first.status, second.output) == ("a", "denied", "Deleted b")


async def test_nested_approval_shows_the_inner_call(create_service, model):
    model.add(call("clean_up"), "Done.")
    chat = await start_chat(create_service(), approval_count=1)
    outer, inner = chat.turns[0].steps
    assert (inner.name, inner.summary, inner.status) == ("delete_file", "nested", "awaiting_approval")
    inner.submit_decision(True)
    await wait_until(lambda: not chat.is_answering)
    assert (outer.output, outer.status, inner.status) == ("Deleted nested", "done", "done")


async def test_shutdown_and_crash_end_a_pending_turn(create_service, model):
    model.add(call("delete_file", path="a"))
    chat = await start_chat(service := create_service(), approval_count=1)
    assert not service.start_answer(chat, "Another question")
    assert "server stopped" in create_service().open_chat("visitor", chat.id).turns[0].notice
    await service.stop_all_answers()
    (turn,) = create_service().open_chat("visitor", chat.id).turns
    assert (turn.notice, turn.steps[0].status) == ("Stopped.", "stopped")


async def test_chat_deleted_while_answering_is_not_saved_again(create_service, model):
    model.add(call("delete_file", path="a"))
    chat = await start_chat(service := create_service(), approval_count=1)
    service.delete_chat("visitor", chat.id)
    await wait_until(lambda: not chat.is_answering)
    assert service.list_chats("visitor") == []


async def test_truncated_answer_has_a_notice(create_service, model):
    model.add(Reply("The first half", finish_reason="length"))
    assert "cut short" in (await start_chat(create_service())).turns[0].notice
