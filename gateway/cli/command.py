"""What commands have in common."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from gateway.cli.prefixes import IdOf, whole_id
from gateway.cli.terminal import print_json

if TYPE_CHECKING:
    from gateway.client import Client

ConfigPath = Annotated[
    Path | None, typer.Option("--config", help="The config file. Default: LDP_GATEWAY_CONFIG, then the usual folders.")
]
Url = Annotated[str | None, typer.Option(help="The gateway. Default: LDP_GATEWAY_URL, then the config's.")]
Token = Annotated[str | None, typer.Option(help="Default: LDP_GATEWAY_TOKEN, then the local operator's.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Owner = Annotated[str | None, typer.Option("--caller", help="Whose it is, if an operator means another caller's.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from the `next` of an earlier list.")]


@dataclass
class Console:
    """A command's way to its gateway, and whether it is to print JSON."""

    client: "Client"
    json: bool

    def printed_json(self, value: object) -> bool:
        if self.json:
            print_json(value)
        return self.json


def _shared(
    context: typer.Context, url: Url = None, token: Token = None, config: ConfigPath = None, json: Json = False
) -> None: ...


def _client_command(body: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Turn `async def body(console, ...)` into a command that has the shared options, before or after its name."""
    _, *own = inspect.signature(body).parameters.values()
    context_parameter, *shared = inspect.signature(_shared).parameters.values()

    ids = {one.name: mark for one in own for mark in get_args(one.annotation) if isinstance(mark, IdOf)}

    async def run(console: Console, given: dict[str, Any]) -> None:
        for name, kind in ids.items():
            if given[name] is not None:
                given[name] = await whole_id(console.client, kind, given[name], given.get("caller"))
        await body(console, **given)

    def command(context: typer.Context, **given: Any) -> None:
        outer = context.obj or {}
        context.obj = options = {option.name: given.pop(option.name) or outer.get(option.name) for option in shared}
        if context.invoked_subcommand is None:
            from gateway.cli.connect import Target, with_client

            target = Target(options["url"], options["token"], options["config"])
            as_json = bool(options["json"])
            with_client(target, lambda client: run(Console(client, as_json), given), as_json=as_json)

    parameters = [context_parameter, *own, *shared]
    command.__name__, command.__doc__ = body.__name__.rstrip("_"), body.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def build(body: Callable[..., Any], *verbs: Callable[..., Awaitable[None]]) -> typer.Typer:
    """A command, which is a client's if it is async. With `verbs` it is a noun, which lists when it is given none."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    command = _client_command(body) if inspect.iscoroutinefunction(body) else body
    if verbs:
        app.callback(invoke_without_command=True)(command)
        app.command("list", hidden=True)(command)
    else:
        app.command()(command)
    for verb in verbs:
        app.command()(_client_command(verb))
    return app
