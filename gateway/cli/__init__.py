"""The command line. Commands import what they need when they run, which keeps `--help` quick."""

from typing import Annotated

import typer

from gateway import __version__
from gateway.cli import delegates, send, serve, tasks

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve.serve)
app.command()(send.send)
app.add_typer(tasks.app, name="tasks")
app.command()(delegates.delegates)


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
    app(prog_name="ldp-gateway")
