"""Loads the tools that `--tools` and `--index` name."""

import builtins
import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rag_tools._internal.progress import show_progress
from rag_tools.cli.options import SearchOptions, needs_index, open_index
from rag_tools.cli.plain_output import write_diagnostic
from rag_tools.errors import RagToolsError, UsageError
from rag_tools.tools import Tool, Toolbox
from rag_tools.tools.toolbox import as_tool

if TYPE_CHECKING:
    from rag_tools.embeddings.embedder import Embedder
    from rag_tools.knowledge.rag_tool import RAGTool
    from rag_tools.selection.selector import ToolSelector


def load_tools(sources: Sequence[str], *, will_run: bool = False) -> list[Tool]:
    """Return the tools of all `sources`, and close them when the command ends.

    With `will_run`, warn about a source that has only definitions.
    """
    tools = []
    for source in sources:
        module, _, name = source.rpartition(":")
        if module and all(part.isidentifier() for part in name.split(".")) and not Path(source).exists():
            entries = _import_tools(module, name)
        elif source.endswith(".py") or (source.isidentifier() and not Path(source).exists()):
            raise UsageError(f'Name the tool or list of tools to load from "{source}", as in {source}:tools.')
        else:
            from rag_tools.cli.json_file import read_json_objects

            entries = read_json_objects(Path(source), "tools")
            if will_run:
                write_diagnostic(
                    "warning", f'"{source}" only describes its tools, so calls to them fail. Use module:name.'
                )
        for number, entry in enumerate(entries, 1):
            try:
                tools.append(as_tool(entry))
            except RagToolsError as error:
                raise UsageError(f'Tool {number} of "{source}": {error}') from error
    return list(click.get_current_context().with_resource(Toolbox(tools)))


def _import_tools(module: str, name: str) -> list[Any]:
    path = Path(module) if module.endswith(".py") else None
    # An installed command, unlike `python`, does not look for modules in the working directory.
    sys.path.insert(0, str((path.parent if path else Path()).resolve()))
    # The built-in exit() also closes standard input, which would end a chat.
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    try:
        with redirect_stdout(sys.stderr):
            imported_module = importlib.import_module(path.stem if path else module)
        if path and not path.samefile(imported_module.__file__ or ""):
            raise ImportError(f'another module is already named "{path.stem}". Rename the file.')
        attribute: Any = reduce(getattr, name.split("."), imported_module)
    except (Exception, SystemExit) as error:
        raise UsageError(f'Cannot load "{module}:{name}". {type(error).__name__}: {error}') from error
    if isinstance(attribute, Mapping) and all(
        isinstance(value, Tool) or callable(value) for value in attribute.values()
    ):
        attribute = attribute.values()
    entries = (
        list(attribute) if isinstance(attribute, Iterable) and not isinstance(attribute, Mapping | str) else [attribute]
    )
    if not entries:
        raise UsageError(f'"{module}:{name}" contains no tools.')
    return entries


def build_selector(tools: list[Tool], embedder: Embedder | None, always: Sequence[str], k: int = 5) -> ToolSelector:
    from rag_tools.selection.selector import ToolSelector

    with show_progress(f"Embedding {len(tools)} tools"):
        return ToolSelector(tools, embedder, k, always)


def load_rag_tool(settings: SearchOptions) -> RAGTool:
    from rag_tools.knowledge.rag_tool import RAGTool

    return RAGTool(open_index(settings, settings["reranker"]), k=settings["k"], where=settings["where"])


def load_index_tools(settings: SearchOptions, tool_sources: tuple[str, ...]) -> list[Tool]:
    """Return the tools that search, list and read the index, or none if the command has no index."""
    return load_rag_tool(settings).get_tools() if needs_index(settings["location"], tool_sources) else []
