"""The `serve` command."""

import os
import signal
import sys
from typing import Unpack

import click

from rag_tools.cli import options


@click.command("serve")
@options.add_search_options
@options.build_tools_option(required=False)
@click.option("--find-tools", is_flag=True, help="For a large catalog: list find_tools and call_tool instead.")
def serve_command(tool_sources: tuple[str, ...], find_tools: bool, **settings: Unpack[options.SearchOptions]) -> None:
    """Serve the index and your tools to an MCP client, over stdio."""
    from rag_tools.cli.display import show_status
    from rag_tools.cli.tool_loading import build_selector, load_index_tools, load_tools
    from rag_tools_mcp import to_mcp

    # From here to the exit, whatever a user's module or its subprocesses print goes to standard error.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", newline="\n") as protocol_stream:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.stdout = sys.stderr
        index_tools = load_index_tools(settings, tool_sources)
        tools = [*index_tools, *load_tools(tool_sources, will_run=True)]
        always = [tool.name for tool in index_tools]
        server = to_mcp(build_selector(tools, settings["embedder"], always) if find_tools else tools)
        if sys.stdin.isatty():
            show_status("Waiting for an MCP client on standard input. Ctrl-C stops the server.")
        # The SDK reads standard input in a thread that KeyboardInterrupt would wait for.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        server.run_stdio(protocol_stream)
