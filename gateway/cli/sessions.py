"""`ldp-gateway sessions`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateway.cli import agent_flags, places
from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.prefixes import IdOf, SessionArgument, unique
from gateway.cli.reports import usage_line
from gateway.cli.review import artifacts, changes, diff
from gateway.cli.send import TaskId, Text, read_input, see_through
from gateway.cli.terminal import local_time, note, one_line, print_json, print_table, safe
from gateway.cli.transcript import events_after, export, print_transcript
from gateway.cli.worktrees import check, merge, push, report, revert, update

if TYPE_CHECKING:
    from gateway.client import Session

Delegate = Annotated[str | None, typer.Option(help="Go on with this delegate.")]
Preset = Annotated[str | None, typer.Option(help="proposal, planning, or one from the config.")]


async def sessions(
    console: Console,
    project: places.ProjectFilter = None,
    state: Annotated[str | None, typer.Option(help="open, merging or closed.")] = None,
    search: Annotated[str | None, typer.Option("--search", "-q", help="Only those with all these words.")] = None,
    label: Annotated[str | None, typer.Option(metavar="KEY[=VALUE]", help="Only those with this label.")] = None,
    order: Annotated[Literal["created", "activity"] | None, typer.Option(help="Which time is newest first.")] = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List sessions, newest first, or work with one."""
    project = await places.read_project(console.client, project)
    page = await console.client.sessions(
        project=project, state=state, caller=caller, limit=limit, cursor=cursor, q=search, label=label, order=order
    )
    if not console.printed_json(page):
        rows = [
            (s.id, _status(s), s.delegate, s.project or s.cwd, local_time(s.active_at), s.title) for s in page.items
        ]
        print_table(("ID", "STATE", "DELEGATE", "PROJECT", "ACTIVE", "TITLE"), rows, "no sessions", page.next)


async def new(
    console: Console,
    project: places.Project = None,
    here: places.Here = False,
    base: places.Base = None,
    preset: Preset = None,
    delegate: Delegate = None,
    title: Annotated[str | None, typer.Option()] = None,
    model: agent_flags.Model = None,
    mode: agent_flags.Mode = None,
    option: agent_flags.Option = None,
) -> None:
    """Open a session, and print its id."""
    session = await console.client.create_session(
        **await places.read_place(console.client, project, here, base),
        preset=preset,
        delegate=delegate,
        title=title,
        options=agent_flags.read_options(model, mode, option),
    )
    if session.workspace and session.workspace.warning:
        note(f"warning: {session.workspace.warning}", dim=False)
    if not console.printed_json(session):
        print(session.id)


async def show(console: Console, id: SessionArgument) -> None:
    """Print a session and its messages."""
    session = await console.client.session(id)
    if not console.printed_json(session):
        about = (_status(session), session.title, session.delegate, session.model, usage_line(session.usage))
        note(one_line("; ".join(filter(None, about))))
        if session.options:
            note(one_line("options: " + ", ".join(f"{key}={value}" for key, value in session.options.items())))
        if session.agent_session:
            note(one_line(f"{session.delegate}'s own session id: {session.agent_session}"))
        if place := session.workspace:
            clean = "in place" if session.cwd else "nothing uncommitted"
            note(f"{place.path}: {place.problem or ', '.join(place.files) or clean}")
            if place.conflicts:
                note(f"conflicts: {', '.join(place.conflicts)}")
        if pushed := session.pushed:
            note(f"pushed {pushed.commit[:12]} to {pushed.remote}/{pushed.branch}")
        await print_transcript(console.client, id)


async def events(
    console: Console,
    id: SessionArgument,
    after: Annotated[int, typer.Option(min=0, help="Start after this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as events come.")] = False,
) -> None:
    """Print a session's log as JSON lines."""
    client = console.client
    async for event in client.events(id, after=after) if follow else events_after(client, id, after):
        print_json(event)


async def fork(
    console: Console,
    id: SessionArgument,
    summary: Annotated[bool, typer.Option("--summary", help="Start from a summary, not the transcript.")] = False,
    at: Annotated[str | None, IdOf.TASK, typer.Option(metavar="TASK", help="From the end of this turn.")] = None,
    delegate: Delegate = None,
    title: Annotated[str | None, typer.Option(help="In place of this session's.")] = None,
) -> None:
    """Start a new session from this one, and print its id."""
    child = await console.client.fork_session(
        id, "summary" if summary else "full", delegate=delegate, at=at, title=title
    )
    if not console.printed_json(child):
        print(child.id)


async def continue_(
    console: Console,
    session: SessionArgument,
    text: Text = None,
    seed: Annotated[str | None, typer.Option(help="What the fresh context starts from.")] = None,
    skill: Annotated[str | None, typer.Option(help="Default: the session's last.")] = None,
    id: TaskId = None,
) -> None:
    """Go on in a fresh context within the session."""
    task = await console.client.continue_session(session, await read_input(text), seed=seed, id=id, skill=skill)
    await see_through(console, task)


async def resume(console: Console, id: SessionArgument, delegate: Delegate = None) -> None:
    """Reopen a session, or move it to another delegate."""
    report(console, await console.client.resume_session(id, delegate=delegate))


async def close(
    console: Console,
    id: SessionArgument,
    force: Annotated[bool, typer.Option("--force", help="Give up unmerged work; a git ref keeps it.")] = False,
) -> None:
    """Close a session, which cancels its unfinished tasks and removes its worktree."""
    report(console, session := await console.client.close_session(id, force=force))
    if session.project and session.workspace:
        note(f"its worktree is still on node {session.workspace.node}; close it again when that is back")


async def approvals(console: Console, id: SessionArgument, limit: Limit = 100, cursor: Cursor = None) -> None:
    """List what the session has been told to allow again."""
    page = await console.client.approvals(id, limit=limit, cursor=cursor)
    if not console.printed_json(page):
        rows = [(one.id, local_time(one.created_at), one.by, one.kind, one.text) for one in page.items]
        print_table(("ID", "AT", "BY", "KIND", "REQUEST"), rows, "nothing is remembered", page.next)


async def withdraw(console: Console, id: SessionArgument, approval: str) -> None:
    """Withdraw a remembered approval, so that its request is asked about again."""
    known = [one.id for one in (await console.client.approvals(id, limit=1000)).items]
    withdrawn = await console.client.withdraw_approval(id, unique(approval, known, "approval"))
    if not console.printed_json(withdrawn):
        print(safe(f"withdrawn: {one_line(withdrawn.text)}"))


VERBS = (
    new,
    show,
    events,
    export,
    approvals,
    withdraw,
    fork,
    continue_,
    resume,
    close,
    diff,
    changes,
    artifacts,
    check,
    merge,
    push,
    update,
    revert,
)


def _status(session: "Session") -> str:
    return session.closed_reason or ("question timed out" if session.timed_out_question else session.activity)
