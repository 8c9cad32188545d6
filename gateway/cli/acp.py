"""`ldp-gateway acp`."""

from typing import Annotated

import typer

from gateway.cli import places
from gateway.cli.command import Console
from gateway.cli.terminal import note


async def acp(
    console: Console,
    skill: Annotated[str | None, typer.Argument(help="Default: the editor chooses among all delegates.")] = None,
    project: places.Project = None,
) -> None:
    """Be an editor's agent, over stdio. It works in the editor's folder if it can, and otherwise in a project."""
    from gateway.cli.connect import is_on_this_host, is_own_gateway
    from gateway.cli.editor.agent import Agent

    if is_own_gateway.get():
        note("no daemon runs, so turns end with the editor, and other commands wait for it; start `ldp-gateway serve`")
    await Agent(console.client, skill, project, is_on_this_host.get()).serve(turns_go_on=not is_own_gateway.get())
