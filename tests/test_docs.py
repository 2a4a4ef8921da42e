"""Runs the manual: each page's Python blocks, in order, as one program."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.chat_server import ChatServer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK_PATTERN = re.compile(r"(?P<skip><!-- not run: .*-->\n)?^```python\n(?P<code>(?s:.*?))^```", re.MULTILINE)
RUNNER = """
import ast, asyncio, json, sys
page, blocks = json.load(sys.stdin)
with asyncio.Runner() as runner:
    for line, code in blocks:
        if coroutine := eval(compile("\\n" * line + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals()):
            runner.run(coroutine)
"""


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def extract_blocks(page):
    text = page.read_text(encoding="utf-8")
    matches = [block for block in BLOCK_PATTERN.finditer(text) if not block["skip"]]
    return [(text.count("\n", 0, block.start("code")), block["code"]) for block in matches]


@pytest.mark.parametrize("page", [page for page in PAGES if extract_blocks(page)], ids=get_page_id)
def test_the_pages_code_runs(page, tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    shutil.copytree(ROOT / "data" / "documents", tmp_path / "docs")
    with ChatServer() as server:
        process = subprocess.run(
            [sys.executable, "-c", RUNNER],
            input=json.dumps([str(page), extract_blocks(page)]),
            cwd=tmp_path,
            env=os.environ | server.environment | {"RAG_TOOLS_MODEL": "openai:gpt-6-sol"},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert process.returncode == 0, process.stderr
    assert server.refusals == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_is_in_the_site_navigation():
    entries = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    listed_pages = set(re.findall(r"[\w/-]+\.md", json.dumps(entries)))
    assert {get_page_id(page) for page in PAGES} - listed_pages == set()
