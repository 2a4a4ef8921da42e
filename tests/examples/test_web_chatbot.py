"""The example starts as its docstring says. tests/web drives the pages in a browser."""

import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.chat_server import ChatServer
from tests.web.server_process import TIMEOUT_SECONDS, build_environment, run_server

EXAMPLE = Path(__file__).parents[2] / "examples" / "web_chatbot.py"


def test_example_serves_the_chat_page_to_loopback_names_only(tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/leave.md").write_text("Employees get 27 days of vacation a year.")
    with (
        ChatServer() as model,
        run_server(
            [EXAMPLE, "documents", "--port", "0"], tmp_path, **model.environment | {"RAG_TOOLS_MODEL": "scripted"}
        ) as url,
        httpx.Client(trust_env=False, timeout=TIMEOUT_SECONDS) as client,
    ):
        assert "Ask a question" in client.get(url).text
        assert client.get(url, headers={"Host": "elsewhere.test"}).status_code == 400


def test_missing_model_error_names_the_variable(tmp_path):
    command, environment = [sys.executable, EXAMPLE, tmp_path], build_environment(tmp_path)
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    assert "RAG_TOOLS_MODEL" in process.stderr
    assert "Traceback" not in process.stderr
