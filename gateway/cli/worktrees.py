"""The verbs of `ldp-gateway sessions` that move its work: merge, push, update and revert; and check."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.prefixes import IdOf, SessionArgument
from gateway.cli.review import point_out
from gateway.cli.send import exit_if_failed, see_through
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note, one_line, safe

if TYPE_CHECKING:
    from gateway.client import Client, Session

Commit = Annotated[str | None, typer.Option("--commit", "-m", help="Commit pending files under this message.")]
Revision = Annotated[str | None, typer.Option(help="Only if the diff still has this revision.")]


async def merge(
    console: Console,
    id: SessionArgument,
    commit: Commit = None,
    revision: Revision = None,
    squash: Annotated[bool, typer.Option("--squash", help="As one commit on top of the base.")] = False,
) -> None:
    """Merge a session's work into its project's base, and close it."""
    revision = revision or await _revision_to_take(console.client, id, "merge")
    report(console, await console.client.merge_session(id, commit=commit, revision=revision, squash=squash))


async def push(
    console: Console,
    id: SessionArgument,
    commit: Commit = None,
    revision: Revision = None,
    branch: Annotated[str | None, typer.Option(help="On the remote. Default: the last, else the session's.")] = None,
) -> None:
    """Push a session's work to its project's remote, and run `after_push`. The session stays open."""
    from gateway.cli.watch import Watcher, result_text

    client = console.client
    revision = revision or await _revision_to_take(client, id, "push")
    before = await client.session(id)
    session = await client.push_session(id, commit=commit, revision=revision, branch=branch)
    await _note_events(client, before)
    pushed = session.pushed
    assert pushed
    if not console.printed_json(session):
        print(safe(f"pushed {pushed.commit[:12]} to {pushed.remote}/{pushed.branch}"), flush=True)
    if pushed.after_push:
        if not (task := await client.task(pushed.after_push, caller=session.caller)).ended:
            note("waiting for `after_push`; Ctrl-C stops it")
            task = await Watcher(client, None, quiet=True).watch(task)
        if not (console.json or task.error):
            print(safe(result_text(task)), end="")
        exit_if_failed(task)


async def update(console: Console, id: SessionArgument) -> None:
    """Bring the base into a session's worktree. Conflicts are left for the agent's next turn."""
    before = await console.client.session(id)
    session = await console.client.update_session(id)
    if not console.printed_json(session):
        await _note_reset(console.client, before, session, "updated", "is up to date")
    if (place := session.workspace) and place.warning:
        note(f"warning: {place.warning}", dim=False)
    if place and place.conflicts:
        send = f"ldp-gateway send {shlex.quote(session.skill or 'SKILL')} 'Resolve the conflicts' --session"
        note(f"conflicts in: {', '.join(place.conflicts)}\nresolve them with: {send} {shlex.quote(id)}", dim=False)


async def revert(
    console: Console,
    id: SessionArgument,
    task: Annotated[str | None, IdOf.TASK, typer.Argument(help="Default: the last turn.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the last revert or update.")] = False,
) -> None:
    """Put a session's files back as they were before a turn."""
    client = console.client
    before = await client.session(id)
    if undo and (task or not before.last_reset):
        fail("--undo goes without a task" if task else "this session has had no revert or update", BAD_USAGE)
    session = await client.revert_session(id, task or (undo and before.last_reset) or await _last_turn(client, id))
    if not console.printed_json(session):
        await _note_reset(client, before, session, "reverted", "already has those files")


async def check(
    console: Console,
    id: SessionArgument,
    names: Annotated[list[str] | None, typer.Argument(help="Default: all that the project has.")] = None,
) -> None:
    """Run the project's checks on a session's files."""
    await see_through(console, await console.client.check_session(id, names or None))


def report(console: Console, session: "Session") -> None:
    if not console.printed_json(session):
        print(one_line(f"{session.id} is {session.closed_reason or session.state}"))
        if session.state == "closed" and session.recovery_ref:
            note(f"unmerged work is kept in the project's ref {session.recovery_ref}")
        if session.state == "closed" and session.kept_folder:
            note(f"files that git could not hold are kept in {session.kept_folder}")


async def _revision_to_take(client: "Client", id: str, verb: str) -> str | None:
    """Of the work as it is now, unless that holds a surprise."""
    from gateway.cli.keyboard import Keyboard

    if not (await client.session(id)).workspace:
        return None
    found = await client.diff(id)
    if found.warning:
        fail(f"{found.warning}; review it, and {verb} again", WORK_FAILED)
    point_out(found.outside_files, found.left_out)
    if found.outside_files and sys.stdin.isatty() and not await Keyboard().agrees(f"{verb} them too?"):
        fail(f"nothing was {verb.removesuffix('e')}ed", WORK_FAILED)
    return found.revision


async def _last_turn(client: "Client", id: str) -> str:
    tasks = (await client.tasks(session=id, limit=50)).items
    if (last := next((one.id for one in tasks if one.checkpoint and not one.is_own), None)) is None:
        fail("this session has had no turn in a worktree", WORK_FAILED)
    return last


async def _note_reset(client: "Client", before: "Session", session: "Session", done: str, needless: str) -> None:
    if session.last_reset == before.last_reset:
        print(one_line(f"{session.id} {needless}"))
        return
    print(one_line(f"{session.id} is {done}"))
    await _note_events(client, before)
    note(f"undo it with: ldp-gateway sessions revert {shlex.quote(session.id)} --undo")


async def _note_events(client: "Client", since: "Session") -> None:
    for event in (await client.event_page(since.id, after=since.head)).items:
        if event.kind in ("warning", "reverted", "updated"):
            note(f"{'warning' if event.kind == 'warning' else 'the agent will be told'}: {event.data['message']}")
