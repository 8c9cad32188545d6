"""The verbs of `ldp-gateway sessions` that show its work."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.prefixes import IdOf, SessionArgument
from gateway.cli.terminal import local_time, note, print_table, safe

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


async def diff(
    console: Console,
    id: SessionArgument,
    task: Annotated[str | None, IdOf.TASK, typer.Option(help="Only what this turn changed.")] = None,
    file: Annotated[str | None, typer.Option(help="Only this file, from the worktree's top.")] = None,
    unified: Annotated[int | None, typer.Option(min=0, help="Lines around each change, unless piped.")] = None,
) -> None:
    """Print a session's commits, edits and new files as one patch. Piped, it is fit for `git apply`."""
    found = await console.client.diff(id, task=task, file=file, context=unified)
    if console.printed_json(found):
        return
    if sys.stdout.isatty():
        for line in safe(found.patch).split("\n")[:-1]:
            typer.secho(line, fg=_COLOURS.get(line[:1]))
        if found.truncated and file is None:
            note("see the rest with --file, or pipe this command")
    else:
        sys.stdout.buffer.write(await console.client.patch(id, task=task, file=file, revision=found.revision))
    point_out(found.outside_files, found.left_out)
    count = len(found.files) - len(found.renames)
    for line in (*(f"commit {commit}" for commit in found.commits), *filter(None, [found.warning])):
        note(line)
    note(f"{count} file{'s' * (count != 1)} changed" + ("" if task else f"; revision {found.revision}"))


async def changes(console: Console, id: SessionArgument) -> None:
    """List a session's proposals."""
    found = await console.client.changes(id, limit=1000)
    if not console.printed_json(found):
        rows = [
            (
                one.id,
                one.status,
                one.metadata.priority,
                ", ".join(one.metadata.dependencies) or None,
                one.title,
                one.problem,
            )
            for one in found.items
        ]
        print_table(("ID", "STATUS", "PRIORITY", "DEPENDS ON", "TITLE", "PROBLEM"), rows, "no proposals")
        point_out(found.outside_files)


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


def point_out(files: list[str], left_out: Sequence[str] = ()) -> None:
    if left_out:
        unseen = "these repositories inside it have changes that no diff, merge or push takes"
        note(f"warning: {unseen}; commit and push them there: {', '.join(left_out)}", dim=False)
    if files:
        note(f"warning: changed outside the folders of its preset: {', '.join(files)}", dim=False)
