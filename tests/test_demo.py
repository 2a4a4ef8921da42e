import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chat_server import ChatServer, call

DEMO = Path(__file__).parent.parent / "examples" / "demo.py"


def run_demo(**variables):
    process = subprocess.run([sys.executable, DEMO], env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_key_alone_sends_nothing_and_the_demo_says_how_to_name_a_model():
    with ChatServer() as server:
        output = run_demo(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="test")
    assert server.requests == []
    assert "search_company_documents" in output
    assert output.count("[1] e-bike-manual.pdf") == 2
    assert "RAG_TOOLS_MODEL=" in output


@pytest.mark.parametrize("model_name", ["local-model", "gpt-6-sol"])
def test_with_a_model_both_agents_see_few_tools_and_read_cited_passages(model_name):
    steps = [call("search_company_documents", query="error E23"), "See the manual [1]."]
    with ChatServer(*steps, *steps) as server:
        output = run_demo(OPENAI_BASE_URL=server.url, RAG_TOOLS_MODEL=model_name)
    assert output.count("See the manual [1].") == 2
    for first_request, second_request in (server.requests[:2], server.requests[2:]):
        assert "search_company_documents" in first_request.tool_names
        assert len(first_request.tool_names) <= 7
        assert "[1] e-bike-manual.pdf" in second_request.tool_replies[0]
