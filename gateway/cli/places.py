"""Where a new session's agent is to work: in a worktree, in place, or in a folder of its own."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli.terminal import BAD_USAGE, fail, note

if TYPE_CHECKING:
    from gateway.client import Client

Project = Annotated[
    str | None, typer.Option(metavar="NAME|PATH", help="Work in a new worktree of this project or repository.")
]
ProjectFilter = Annotated[str | None, typer.Option(metavar="NAME|PATH", help="Only this project's.")]
Here = Annotated[bool, typer.Option("--here", help="Work in the current folder itself, with no worktree.")]
Base = Annotated[str | None, typer.Option(metavar="REF", help="Start the worktree from this branch, tag or commit.")]


async def read_place(client: "Client", project: str | None, here: bool, base: str | None) -> dict[str, Any]:
    """As arguments of `create_session`. It is empty if no flag was given."""
    if here and project is not None:
        fail("give --project for a worktree or --here to work in place, not both", BAD_USAGE)
    if base is not None and project is None:
        fail("--base needs --project, as only a worktree starts from a ref", BAD_USAGE)
    place = {"project": await read_project(client, project), "base": base, "cwd": os.getcwd() if here else None}
    return {key: value for key, value in place.items() if value is not None}


async def read_project(client: "Client", given: str | None) -> str | None:
    """A configured name comes before a folder."""
    path = given and _as_path(given)
    return path if path and given not in (await client.whoami()).projects else given


async def note_if_unseen(client: "Client", skill: str, delegate: str | None) -> None:
    """For a new session with no place."""
    if _is_in_repository():
        able = [one for one in await client.delegates() if skill in one.skills and delegate in (None, one.name)]
        if any(one.kind == "acp" and not one.has_cwd and one.name != "echo" for one in able):
            note("the agent will not see this repository; add `--project .` for a worktree of it, or --here", dim=False)


def _as_path(given: str) -> str | None:
    path = os.path.expanduser(given)
    return os.path.abspath(path) if "/" in given or os.path.isdir(path) else None


def _is_in_repository() -> bool:
    try:
        return any(os.path.exists(folder / ".git") for folder in (Path.cwd(), *Path.cwd().parents))
    except FileNotFoundError:  # the current folder has been deleted
        return False
