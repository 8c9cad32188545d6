"""The command line. Only the command that is named gets imported, which keeps `--help` and `serve` quick."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gateway import __version__

# Each command's module, which has a function of its name, and its line in the help.
COMMANDS = {
    "init": ("init", "Write a first config, with fresh secrets."),
    "check": ("check", "Validate the config, and try each delegate and project."),
    "schema": ("schema", "Print the config's JSON Schema, for editors."),
    "serve": ("serve", "Run the gateway."),
    "restart": ("restart", "Restart the gateway on the code now installed."),
    "keepers": ("keepers", "Start agents for a gateway under systemd."),
    "send": ("send", "Hand over a task and stream its result."),
    "chat": ("chat", "Talk with a delegate."),
    "console": ("sign_in", "Print a link that signs a browser in to the console."),
    "tasks": ("tasks", "List tasks, or show, cancel, steer or rate one."),
    "sessions": ("sessions", "List sessions, or work with one."),
    "questions": ("questions", "List agents' questions, or show or answer one."),
    "inbox": ("inbox", "Tell of open questions and of tasks that have ended."),
    "delegates": ("reports", "List delegates with their skills and health."),
    "usage": ("reports", "Total tokens and cost."),
    "audit": ("reports", "List who answered, merged or cancelled."),
    "nodes": ("nodes", "List the gateways that share the store, or remove one."),
    "prune": ("prune", "List or remove what sessions have left on disk."),
    "backup": ("data", "Copy the store to a file, while the gateway runs."),
    "restore": ("data", "Replace the store with a backup."),
    "move-store": ("data", "Copy the SQLite store into PostgreSQL."),
    "keygen": ("keygen", "Make a key for whole-message signatures."),
    "acp": ("acp", "Be an editor's agent, over stdio."),
    "mcp": ("mcp", "Serve the gateway to an MCP host, over stdio."),
}


class _OnDemand(TyperGroup):
    """Lists stand-ins, and swaps one for the real command when it is named."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            from gateway.cli.command import build

            module = import_module(f"{__name__}.{COMMANDS[name][0]}")
            app = build(getattr(module, name.replace("-", "_")), *getattr(module, "VERBS", ()))
            self.add_command(typer.main.get_command(app), name)
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_OnDemand,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Relay tasks to ACP agents and to LDP and A2A delegates, and never lose one."""


def main() -> None:
    gc.set_threshold(20_000)  # what imports make stays, and what a task makes is gone before the collector would look
    atexit.register(gc.freeze)  # or the exit would walk all of it once more
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="ldp-gateway")
