"""`ldp-gateway mcp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.terminal import BAD_USAGE, fail


async def mcp(
    console: Console,
    allow_answers: Annotated[bool, typer.Option("--allow-answers", help="Let the host answer questions.")] = False,
    allow_merge: Annotated[bool, typer.Option("--allow-merge", help="Let the host merge sessions.")] = False,
    attach_from: Annotated[
        list[Path] | None, typer.Option(metavar="FOLDER", help="Whose files the host may hand over. Default: this one.")
    ] = None,
) -> None:
    """Serve the gateway to an MCP host, over stdio."""
    if importlib.util.find_spec("mcp") is None:
        fail("this needs the extra `mcp`; in the clone, run: pip install '.[mcp]'", BAD_USAGE)
    from gateway.cli.mcp_server import build

    folders = attach_from or [Path.cwd()]
    server = build(console.client, allow_answers=allow_answers, allow_merge=allow_merge, attach_from=folders)
    await server.run_stdio_async()
