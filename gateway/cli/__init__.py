"""The command line. Commands import what they need when they run, which keeps `--help` quick."""

import io
import sys
from typing import Annotated

import typer

from gateway import __version__
from gateway.cli import chat, keygen, mcp, questions, reports, review, send, serve, sessions, tasks
from gateway.cli.command import client_command, group

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve.serve)
app.command()(keygen.keygen)
for _command in (send.send, chat.chat, reports.delegates, reports.usage, mcp.mcp):
    app.command()(client_command(_command))
app.add_typer(group(tasks.tasks, tasks.show, tasks.cancel, tasks.feedback))
app.add_typer(group(sessions.sessions, *sessions.VERBS, *review.VERBS))
app.add_typer(group(questions.questions, questions.show, questions.answer))


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Relay tasks to LDP delegates and ACP agents, and never lose one."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="ldp-gateway")
