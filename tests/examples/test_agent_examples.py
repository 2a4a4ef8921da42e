import runpy
from pathlib import Path

from tests.support.chat_server import call


def run_example(name, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_weather_example_prints_progress_then_answer(server, monkeypatch, capsys):
    server.add(call("weather", cities=["Oslo", "Lisbon"]), "Lisbon is warmer.")
    output = run_example("streaming_weather.py", monkeypatch, capsys)
    assert output == "⛅ Looking up Oslo\n⛅ Looking up Lisbon\nLisbon is warmer.\n"
    assert '"celsius":17' in server.requests[1].tool_replies[0]


def test_translator_example_streams_nested_model_call(server, monkeypatch, capsys):
    server.add(call("translate_code", code="def mean(): ...", language="Rust"), "fn mean() {}")
    assert run_example("code_translator.py", monkeypatch, capsys) == "fn mean() {}\n"
    assert "idiomatic Rust" in server.requests[1].messages[0]["content"]
    assert len(server.requests) == 2


def test_subclass_example_sends_current_state(server, monkeypatch, capsys):
    server.add(
        [call("add_item", item="milk"), call("add_item", item="bread")], "Added.", call("remove_item", item="milk")
    )
    assert run_example("agent_subclass.py", monkeypatch, capsys).endswith("Still to buy: bread\n")
    assert server.requests[0].tool_names == ["add_item"]
    assert server.requests[-1].tools["remove_item"]["parameters"]["properties"]["item"]["enum"] == ["bread"]
    assert server.requests[-1].messages[0]["content"].endswith("It now has: bread.")
