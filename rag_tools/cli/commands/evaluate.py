"""The `eval` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from rag_tools._internal.progress import show_progress
from rag_tools.cli import options
from rag_tools.cli.plain_output import write_json
from rag_tools.errors import UsageError

if TYPE_CHECKING:
    from rag_tools.evaluation import Evaluation
    from rag_tools.selection import ToolSelector

_MAX_MISS_ROWS = 10
_REPORTED_K_VALUES = (1, 3, 5, 10)


@click.command("eval")
@click.argument("queries_path", metavar="QUERIES", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.add_search_options
@options.build_tools_option(required=False)
@options.always_option
@options.json_option
def evaluate_command(
    queries_path: Path,
    tool_sources: tuple[str, ...],
    always: tuple[str, ...],
    as_json: bool,
    **settings: Unpack[options.SearchOptions],
) -> None:
    """Measure an index, or with --tools the selector, on your own labeled queries.

    QUERIES is JSON or JSON Lines. Each query is {"query": "...", "relevant": [sources or tool names]}. For an index
    it may also have "spans", the texts that its passages should contain. With --tools, -k counts tools.
    """
    from rag_tools.cli import display
    from rag_tools.cli.json_file import read_json_objects
    from rag_tools.cli.tool_loading import build_selector, load_tools
    from rag_tools.evaluation import RetrievalEvaluation, evaluate_retrieval

    if tool_sources and any(map(settings.get, ("location", "namespace", "where", "reranker"))):
        raise click.UsageError(
            "--tools measures the selector. It takes no --index, --namespace, --where or --reranker."
        )
    if always and not tool_sources:
        raise click.UsageError("--always needs --tools.")
    queries = read_json_objects(queries_path, "queries")
    k_values = {*_REPORTED_K_VALUES, settings["k"]}
    report: Evaluation | RetrievalEvaluation
    if tool_sources:
        selector = build_selector(load_tools(tool_sources), settings["embedder"], always, settings["k"])
        report = _evaluate_selector(selector, queries, queries_path, k_values)
        miss_k, miss_rows = settings["k"], [(", ".join(miss.missing), miss.query) for miss in report.misses]
    else:
        knowledge_base = options.open_index(settings, settings["reranker"])
        with show_progress("Searching") as update_progress:
            report = evaluate_retrieval(
                knowledge_base,
                queries,
                k_values,
                where=settings["where"],
                on_progress=lambda count: update_progress(count, len(queries)),
            )
        miss_k = max(k_values)
        miss_rows = [(", ".join(miss.missing + miss.missing_spans), miss.query) for miss in report.misses]
    if as_json:
        write_json(report.to_dict())
        return
    display.show_table([f"Missed at k={miss_k}", "Query"], miss_rows, _MAX_MISS_ROWS)
    display.show_report(str(report))


def _evaluate_selector(
    selector: ToolSelector, queries: list[dict[str, Any]], queries_path: Path, k_values: set[int]
) -> Evaluation:
    from rag_tools.evaluation import evaluate

    query_number = 0

    def iterate_with_progress() -> Iterator[dict[str, Any]]:
        nonlocal query_number
        for query_number, query in enumerate(queries, 1):
            yield query
            update_progress(query_number, len(queries))

    with show_progress("Selecting") as update_progress:
        try:
            return evaluate(selector, iterate_with_progress(), k_values)
        except UsageError as error:
            raise UsageError(f'Entry {query_number} of "{queries_path}": {error}') from error
