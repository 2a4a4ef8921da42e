import pytest

from rag_tools import Agent, Image, ModelError
from tests.support.chat_server import Failure, call


def take_photo(count: int = 1):
    return ["A bike.", *(Image(f"QUJ{number}") for number in range(count))]


def finish_task():
    return "done"


def get_image_data(request):
    parts = [
        part for message in request.messages if isinstance(message["content"], list) for part in message["content"]
    ]
    return [part["image_url"]["url"].rpartition(",")[2] for part in parts if part["type"] == "image_url"]


def test_tool_images_follow_tool_messages_and_stay_in_the_history(server):
    agent = Agent(instructions="Look.", tools=[take_photo, finish_task])
    agent.chat("Hello")
    server.add([call("take_photo"), call("finish_task")], call("finish_task"))
    agent.chat("What is it?")
    last = server.requests[-1]
    assert [message["role"] for message in last.messages[4:]] == [
        "assistant",
        "tool",
        "tool",
        "user",
        "assistant",
        "tool",
    ]
    assert get_image_data(last) == ["QUJ0"] and last.messages[5]["content"] == "[Its images follow.]\nA bike."
    assert last.messages[:8] == server.requests[-2].messages
    agent.chat("Thanks")
    assert server.requests[-1].extends(last)


def test_images_keep_position_and_budget_when_turns_are_dropped(server):
    agent = Agent(tools=[take_photo], history_tokens=6000)
    agent.conversation.messages += [{"role": "user", "content": "word " * 50}] * 100
    server.add(call("take_photo"), call("take_photo", count=3))
    agent.chat("Look")
    last = server.requests[-1]
    assert len(last.messages) < 100
    assert [message["role"] for message in last.messages[-6:]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
    ]
    assert get_image_data(last) == ["QUJ0", "QUJ1"]
    assert "not shown" in last.messages[-4]["content"] and last.messages[-2]["content"].count("not shown") == 1


def test_request_is_retried_without_rejected_images(server, client, caplog):
    server.add(call("take_photo"), Failure(400, "No image input."), call("take_photo"), "I cannot see it.")
    agent = Agent(tools=[take_photo], client=client)
    assert agent.chat("Look").content == "I cannot see it."
    agent.chat("Next")
    assert [get_image_data(request) for request in server.requests] == [[], ["QUJ0"], [], [], []]
    assert "not shown" in server.requests[2].tool_replies[0] and "No image input" in caplog.text


@pytest.mark.parametrize(("status", "request_count"), [(400, 3), (429, 2), (500, 2)])
def test_error_unrelated_to_images_is_raised(server, client, status, request_count):
    server.add(call("take_photo"))
    server.default = Failure(status)
    with pytest.raises(ModelError):
        Agent(tools=[take_photo], client=client).chat("Look")
    assert len(server.requests) == request_count
