import gzip
import json
from pathlib import Path

import pytest

TOOLS = [
    {"name": "weather", "description": "The weather in a city, in °C"},
    {"type": "function", "function": {"name": "send_email", "description": "Send an email"}},
]
LINES = "\n".join(json.dumps(item, ensure_ascii=False) for item in TOOLS)


def get_tool_names(result):
    return [item["name"] for item in json.loads(result.out)["tools"]]


@pytest.fixture
def catalog():
    Path("tools.jsonl").write_text(LINES, encoding="utf-8")
    return "--tools", "tools.jsonl"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("list.json", json.dumps(TOOLS, indent=2).encode()),
        ("listing.json", json.dumps({"tools": TOOLS}).encode("utf-8-sig")),
        ("windows.jsonl", (LINES + "\n\n").replace("\n", "\r\n").encode("utf-16")),
        ("lines.json", LINES.encode("cp1252")),
        ("packed.jsonl.gz", gzip.compress(LINES.encode())),
    ],
)
def test_definitions_are_read_in_any_layout_and_encoding(run_cli, name, data):
    Path(name).write_bytes(data)
    assert get_tool_names(run_cli("select", "will it rain?", "--tools", name, "--json")) == ["weather", "send_email"]


@pytest.mark.parametrize("source", ["shop:tools", "shop:stock", "shop.py:tools"])
def test_module_output_stays_out_of_json(run_cli, catalog, source):
    assert get_tool_names(
        run_cli("select", "items in the warehouse", *catalog, "--tools", source, "-k", "1", "--json")
    ) == ["stock"]


def test_select_explains_its_choices(run_cli, catalog):
    header, ranked, always, _ = run_cli(
        "select", "rain", *catalog, "-k", "1", "--always", "send_email"
    ).out.splitlines()
    assert "score" in header and ranked.startswith("weather") and always.split()[:2] == ["send_email", "always"]


def test_eval_reports_accuracy_and_misses(run_cli, catalog):
    queries = [{"query": "Will it rain?", "relevant": [name]} for name in ("weather", "send_email")]
    Path("queries.json").write_text(json.dumps(queries))
    report = json.loads(run_cli("eval", "queries.json", *catalog, "--json").out)
    assert (report["queries"], report["at"]["1"]["complete"], report["at"]["3"]["complete"]) == (2, 0.5, 1)
    output = run_cli("eval", "queries.json", *catalog, "-k", "1").out
    assert "50.0%" in output and "send_email" in output and "Will it rain?" in output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LINES + "\n{broken", "Line 3"),
        ("", "no tools"),
        ("[1]", "Entry 1"),
        (LINES + '\n{"description": "nameless"}', "Tool 3"),
        (LINES + "\n" + LINES, "weather"),
        pytest.param("[" * 100_000, "nested", id="deep"),
    ],
)
def test_invalid_file_error_names_the_location(run_failing_cli, text, expected):
    Path("tools.json").write_text(text, encoding="utf-8")
    assert expected in run_failing_cli("select", "rain", "--tools", "tools.json")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("missing.json", "missing.json"),
        ("docs", "docs"),
        ("missing:tools", "No module"),
        ("json:nothing", "nothing"),
        ("json:__name__", "not a Tool"),
        ("shop.py", "shop.py:tools"),
        ("exits:tools", "SystemExit"),
        ("elsewhere/json.py:dumps", "elsewhere/json.py"),
    ],
)
def test_invalid_tool_source_is_rejected(run_failing_cli, source, expected):
    Path("exits.py").write_text("raise SystemExit(0)")
    assert expected in run_failing_cli("select", "rain", "--tools", source)


def test_label_naming_unknown_tool_is_rejected(run_failing_cli, catalog):
    Path("queries.jsonl").write_text('{"query": "rain", "relevant": ["wether"]}')
    assert "wether" in run_failing_cli("eval", "queries.jsonl", *catalog)


def test_invalid_query_error_names_its_entry(run_failing_cli, catalog):
    Path("queries.jsonl").write_text('{"query": "rain", "relevant": ["weather"]}\n{"relevant": ["weather"]}')
    assert 'Entry 2 of "queries.jsonl"' in run_failing_cli("eval", "queries.jsonl", *catalog)


def test_module_without_attribute_gets_a_hint(run_failing_cli):
    assert "shop:tools" in run_failing_cli("select", "stock", "--tools", "shop")
