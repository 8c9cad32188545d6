"""The verbs of `ldp-gateway sessions` that review and merge."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.prefixes import SessionArgument
from gateway.cli.terminal import WORK_FAILED, fail, local_time, note, one_line, print_table, safe

if TYPE_CHECKING:
    from gateway.client import Session

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


async def diff(console: Console, id: SessionArgument) -> None:
    """Print a session's commits, edits and new files as one patch."""
    found = await console.client.diff(id)
    if not console.printed_json(found):
        for line in safe(found.patch).split("\n")[:-1]:
            typer.secho(line, fg=_COLOURS.get(line[:1]))
        _point_out(found.outside_files)
        for line in (*(f"commit {commit}" for commit in found.commits), *filter(None, [found.warning])):
            note(line)
        note(f"{len(found.files)} files changed; revision {found.revision}")


async def changes(console: Console, id: SessionArgument) -> None:
    """List a session's proposals."""
    found = await console.client.changes(id, limit=1000)
    if not console.printed_json(found):
        rows = [
            (one.id, one.metadata.priority, ", ".join(one.metadata.dependencies) or None, one.title, one.problem)
            for one in found.items
        ]
        print_table(("ID", "PRIORITY", "DEPENDS ON", "TITLE", "PROBLEM"), rows, "no proposals")
        _point_out(found.outside_files)


async def artifacts(
    console: Console, id: SessionArgument, name: Annotated[str | None, typer.Argument()] = None
) -> None:
    """List the files that a session has written, or print one."""
    if name is not None:
        data = await console.client.artifact(id, name)
        sys.stdout.buffer.write(safe(data.decode(errors="replace")).encode() if sys.stdout.isatty() else data)
    elif not console.printed_json(page := await console.client.artifacts(id, limit=1000)):
        rows = [(one.name, one.size, local_time(one.modified_at)) for one in page.items]
        print_table(("NAME", "BYTES", "MODIFIED"), rows, "no artifacts")


async def merge(
    console: Console,
    id: SessionArgument,
    commit: Annotated[
        str | None, typer.Option("--commit", "-m", help="Commit pending files under this message.")
    ] = None,
    revision: Annotated[str | None, typer.Option(help="Merge only if the diff still has this revision.")] = None,
) -> None:
    """Merge a session's work into its project's base, and close it."""
    if revision is None and (await console.client.session(id)).workspace:
        found = await console.client.diff(id)
        revision = found.revision
        if found.warning:
            fail(f"{found.warning}; review it, and merge again", WORK_FAILED)
        _point_out(found.outside_files)
        if found.outside_files and sys.stdin.isatty() and not await _agrees("merge them too? [y/N] "):
            fail("nothing was merged", WORK_FAILED)
    report(console, await console.client.merge_session(id, commit=commit, revision=revision))


def report(console: Console, session: "Session") -> None:
    if not console.printed_json(session):
        print(one_line(f"{session.id} is {session.closed_reason or session.state}"))
        if session.state == "closed" and session.recovery_ref:
            note(f"unmerged work is kept in the project's ref {session.recovery_ref}")
        if session.state == "closed" and session.kept_folder:
            note(f"files that git could not hold are kept in {session.kept_folder}")


async def _agrees(prompt: str) -> bool:
    from gateway.cli.keyboard import Interrupted, Keyboard

    try:
        return (await Keyboard().reply(prompt)).lower() in ("y", "yes")
    except (EOFError, Interrupted):
        return False


def _point_out(files: list[str]) -> None:
    if files:
        note(f"warning: changed outside the folders of its preset: {', '.join(files)}", dim=False)
