"""`info`, `list`, `show`, `delete`, `eval --index`, and the options of `index`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from rag_tools import Document, KnowledgeBase


def list_sources(run_cli, *arguments):
    return [document["source"] for document in json.loads(run_cli("list", "--json", *arguments).out)]


def test_info_list_and_show_describe_the_index(run_cli, run_failing_cli, default_index):
    info = json.loads(run_cli("info", "--json").out)
    assert (info["document_count"], info["chunk_count"], info["namespaces"]) == (2, 2, [])
    assert "chunk size" in run_cli("info").out
    assert list_sources(run_cli) == ["leave.md", "refunds.txt"]
    assert list_sources(run_cli, "--offset", "1") == list_sources(run_cli, "--where", "source=refunds.txt")
    assert "leave.md" in run_cli("list").out
    assert run_cli("show", "refunds.txt").out == "Refunds are paid within 14 days.\n"
    assert "missing.md" in run_failing_cli("show", "missing.md")


def test_delete_removes_only_added_documents(run_cli, run_failing_cli, default_index):
    with KnowledgeBase(".rag-tools") as knowledge:
        knowledge.add(Document("memo", "The office opens at eight."))
    assert json.loads(run_cli("delete", "memo", "--json").out) == {"source": "memo", "deleted_count": 1}
    assert "memo" in run_failing_cli("delete", "memo")
    assert "--exclude" in run_failing_cli("delete", "leave.md")
    assert list_sources(run_cli) == ["leave.md", "refunds.txt"]


def test_namespace_limits_every_command(run_cli, run_failing_cli):
    run_cli("index", "docs", "--namespace", "acme", "--include", "*.md")
    run_cli("index", "docs", "--namespace", "zenith", "--exclude", "*.md")
    assert list_sources(run_cli) == []
    assert list_sources(run_cli, "--namespace", "acme") == ["leave.md"]
    assert json.loads(run_cli("info", "--json").out)["namespaces"] == ["acme", "zenith"]
    assert "25 days" in run_cli("search", "paid leave", "--namespace", "acme").out
    assert "25 days" not in run_cli("ask", "paid leave", "--namespace", "zenith").out
    assert "leave.md" in run_failing_cli("show", "leave.md", "--namespace", "zenith")
    assert "empty" in run_failing_cli("list", "--namespace", "")


def test_eval_measures_the_index_with_and_without_a_reranker(run_cli, run_failing_cli, default_index):
    queries = [
        {"query": "How much leave do I get?", "relevant": ["leave.md"], "spans": ["25 days"]},
        {"query": "When is a refund paid?", "spans": ["within a week"]},
    ]
    Path("queries.json").write_text(json.dumps(queries))
    report = json.loads(run_cli("eval", "queries.json", "--index", ".rag-tools", "--json").out)
    assert (report["at"]["1"]["recall"], report["at"]["1"]["span_recall"]) == (1, 0.5)
    assert "within a week" in run_cli("eval", "queries.json", "--reranker").out
    assert "--index" in run_failing_cli("eval", "queries.json", "--index", ".rag-tools", "--tools", "shop:tools")


def test_watch_syncs_a_new_file_until_interrupted(run_cli):
    command = [sys.executable, "-m", "rag_tools.cli", "index", "docs", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("2 added")
            assert process.stderr.readline().startswith("Watching")
            Path("parking.txt").write_text("Parking is free.")
            Path("parking.txt").rename("docs/parking.txt")
            assert process.stdout.readline().startswith("1 added")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert "parking.txt" in list_sources(run_cli)
