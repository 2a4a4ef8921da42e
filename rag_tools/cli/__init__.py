"""The `rag-tools` entry point: the command group, error reporting and exit statuses."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import click

from rag_tools import __version__
from rag_tools.cli.commands.ask import ask_command
from rag_tools.cli.commands.chat import chat_command
from rag_tools.cli.commands.delete import delete_command
from rag_tools.cli.commands.evaluate import evaluate_command
from rag_tools.cli.commands.index import index_command
from rag_tools.cli.commands.info import info_command
from rag_tools.cli.commands.list_documents import list_command
from rag_tools.cli.commands.search import search_command
from rag_tools.cli.commands.select import select_command
from rag_tools.cli.commands.serve import serve_command
from rag_tools.cli.commands.show import show_command
from rag_tools.cli.commands.web import web_command
from rag_tools.cli.plain_output import SingleLineLogHandler, write_diagnostic
from rag_tools.errors import RagToolsError

_INTERRUPTED_EXIT_STATUS = 130
_BROKEN_PIPE_EXIT_STATUS = 141
_INTERRUPTED_EXIT_TIMEOUT_SECONDS = 1.0


class _CommandGroup(click.Group):
    """Lists commands in their declared order, and turns each failure into an exit status and at most one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED_EXIT_STATUS)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would report the pipe then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_BROKEN_PIPE_EXIT_STATUS)
        except click.ClickException, click.exceptions.Exit:
            raise
        except Exception as error:
            if ctx.params["verbose"]:
                logging.getLogger(__name__).exception("The command failed")
            if isinstance(error, RagToolsError | OSError):
                raise click.ClickException(str(error)) from error
            raise click.ClickException(
                f"{type(error).__name__}: {error} (rag-tools --verbose shows where this happened)"
            ) from error


@click.group(
    "rag-tools",
    cls=_CommandGroup,
    commands=[
        index_command,
        info_command,
        list_command,
        show_command,
        delete_command,
        search_command,
        ask_command,
        chat_command,
        web_command,
        select_command,
        evaluate_command,
        serve_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
)
@click.version_option(__version__)
@click.option("-v", "--verbose", is_flag=True, help="Log what happens, and where errors come from.")
def command_group(verbose: bool) -> None:
    """Cited answers from a directory, and the right tools for a request."""
    logging.basicConfig(handlers=[SingleLineLogHandler(show_tracebacks=verbose)])
    if verbose:
        logging.getLogger("rag_tools").setLevel(logging.DEBUG)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command and exit with its status. `arguments` defaults to `sys.argv[1:]`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = _run_command(arguments)
    if arguments is None:  # The command owns the process.
        _limit_wait_at_exit(status)
    sys.exit(status)


def _limit_wait_at_exit(status: int) -> None:
    """Limit how long exit waits for a sync tool that is still running, and let Ctrl-C end it without a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if status == _INTERRUPTED_EXIT_STATUS:
        timer = threading.Timer(_INTERRUPTED_EXIT_TIMEOUT_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()


def _run_command(arguments: Sequence[str] | None) -> int:
    try:
        return int(command_group.main(arguments, prog_name="rag-tools", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = error.ctx if isinstance(error, click.UsageError) else None
        write_diagnostic(
            "error", error.format_message() + (f" See '{context.command_path} --help'." if context else "")
        )
        return error.exit_code
