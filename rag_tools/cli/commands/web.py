"""The `web` command."""

from pathlib import Path
from typing import Unpack

import click

from rag_tools._internal.progress import show_progress
from rag_tools.cli import options
from rag_tools.cli.answering import MODEL_SETUP_HINT, AgentOptions, add_agent_options, build_agent
from rag_tools.errors import ModelError


@click.command("web")
@click.argument("directory", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8080, help="The port; 0 picks a free one.")
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="Any other than loopback requires --token.")
@click.option(
    "--token",
    metavar="SECRET",
    envvar="RAG_TOOLS_WEB_TOKEN",
    help="The access token that visitors must enter.  [default: RAG_TOOLS_WEB_TOKEN]",
)
@click.option("--allowed-host", "allowed_hosts", metavar="NAME", multiple=True, help="A reverse proxy's host name.")
@click.option("--title", metavar="TEXT", default="Ask the documents", help="The name in the page header.")
@click.option("--uploads/--no-uploads", "allow_uploads", default=True, help="Whether visitors may upload files.")
@click.option(
    "--data-directory",
    metavar="PATH",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where conversations and the index of DIRECTORY are stored.  [default: in the user's data directory]",
)
@add_agent_options
def web_command(
    directory: Path | None,
    port: int,
    host: str,
    token: str | None,
    allowed_hosts: tuple[str, ...],
    title: str,
    allow_uploads: bool,
    data_directory: Path | None,
    **settings: Unpack[AgentOptions],
) -> None:
    """Serve a chatbot for a directory, or for an existing index.

    DIRECTORY gets an index of its own, unless --index names one, and is synced whenever a file changes. Without a
    model, the chatbot is a search page.
    """
    from rag_tools.cli import display
    from rag_tools.knowledge import RAGTool
    from rag_tools.web import get_data_directory, serve_chatbot
    from rag_tools.web.access import check_access_token

    check_access_token(host, token)  # Before the first sync, which can take minutes.
    if settings["tool_sources"] and not settings["model"]:
        raise ModelError(f"--tools needs a chat model: {MODEL_SETUP_HINT}")
    source = settings["location"] or directory or options.DEFAULT_INDEX
    data_directory = data_directory or get_data_directory(source, settings["namespace"])
    # The default index may hold other directories, which the visitors of this one must not see.
    has_own_index = directory is not None and settings["location"] is None
    if has_own_index:
        settings["location"] = str(data_directory / "index")
    knowledge_base = options.open_index(
        settings, settings["reranker"], create=directory is not None, rebuild=has_own_index
    )
    rag_tool = RAGTool(knowledge_base, k=settings["k"], where=settings["where"])
    agent = build_agent(settings, rag_tool.get_tools()) if settings["model"] else None
    watcher = None
    if directory:
        with show_progress("Indexing") as update_progress:
            watcher = knowledge_base.watch_directory(
                directory,
                "documents" if has_own_index else None,
                force=True,  # Otherwise the last file would still be served after its deletion.
                on_progress=lambda progress: update_progress(progress.done, progress.total),
            )
            click.get_current_context().with_resource(watcher)
    if agent is None:
        display.show_status(f"No model is set, so the page only searches. For written answers, {MODEL_SETUP_HINT}")
    display.show_status(f'Data is stored in "{data_directory}".')
    serve_chatbot(
        rag_tool,
        agent,
        data_directory=data_directory,
        watcher=watcher,
        title=title,
        allow_uploads=allow_uploads,
        host=host,
        port=port,
        access_token=token,
        allowed_hosts=allowed_hosts,
        on_ready=lambda url: click.echo(f"Serving {url} (Ctrl-C stops)"),
    )
