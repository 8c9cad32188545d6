"""`ldp-gateway sessions`."""

from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.reports import usage_line
from gateway.cli.send import TaskId, Text, read_input, see_through
from gateway.cli.terminal import local_time, note, one_line, print_json, print_table, safe

if TYPE_CHECKING:
    from gateway.client import Client, Message, Session

Delegate = Annotated[str | None, typer.Option(help="Go on with this delegate.")]
Project = Annotated[str | None, typer.Option(help="Work in a worktree of this project.")]
Preset = Annotated[str | None, typer.Option(help="proposal, planning, or one from the config.")]


async def sessions(
    console: Console,
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
    state: Annotated[str | None, typer.Option(help="open or closed.")] = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List sessions, newest first, or work with one."""
    page = await console.client.sessions(project=project, state=state, caller=caller, limit=limit, cursor=cursor)
    if not console.printed_json(page):
        rows = [(s.id, _status(s), s.delegate, s.project, local_time(s.active_at), s.title) for s in page.items]
        print_table(("ID", "STATE", "DELEGATE", "PROJECT", "ACTIVE", "TITLE"), rows, "no sessions", page.next)


async def new(
    console: Console,
    project: Project = None,
    preset: Preset = None,
    delegate: Delegate = None,
    title: Annotated[str | None, typer.Option()] = None,
) -> None:
    """Open a session, and print its id."""
    session = await console.client.create_session(project=project, preset=preset, delegate=delegate, title=title)
    if not console.printed_json(session):
        print(session.id)


async def show(console: Console, id: str) -> None:
    """Print a session and its messages."""
    session = await console.client.session(id)
    if not console.printed_json(session):
        about = (_status(session), session.title, session.delegate, session.model, usage_line(session.usage))
        note(one_line("; ".join(filter(None, about))))
        if place := session.workspace:
            note(f"{place.path}: {place.problem or ', '.join(place.files) or 'nothing uncommitted'}")
        await print_transcript(console.client, id)


async def events(
    console: Console,
    id: str,
    after: Annotated[int, typer.Option(min=0, help="Start after this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as events come.")] = False,
) -> None:
    """Print a session's log as JSON lines."""
    if follow:
        async for event in console.client.events(id, after=after):
            print_json(event)
    while not follow and (page := await console.client.event_page(id, after=after)).items:
        for event in page.items:
            print_json(event)
        after = page.items[-1].seq


async def fork(
    console: Console,
    id: str,
    summary: Annotated[bool, typer.Option("--summary", help="Start from a summary, not the transcript.")] = False,
    delegate: Delegate = None,
) -> None:
    """Start a new session from this one, and print its id."""
    child = await console.client.fork(id, "summary" if summary else "full", delegate=delegate)
    if not console.printed_json(child):
        print(child.id)


async def continue_(
    console: Console,
    session: str,
    text: Text = None,
    seed: Annotated[str | None, typer.Option(help="What the fresh context starts from.")] = None,
    skill: Annotated[str | None, typer.Option(help="Default: the session's last.")] = None,
    id: TaskId = None,
) -> None:
    """Go on in a fresh context within the session."""
    task = await console.client.continue_session(session, await read_input(text), seed=seed, id=id, skill=skill)
    await see_through(console, task)


async def resume(console: Console, id: str, delegate: Delegate = None) -> None:
    """Reopen a session, or move it to another delegate."""
    report(console, await console.client.resume(id, delegate=delegate))


async def close(
    console: Console,
    id: str,
    force: Annotated[bool, typer.Option("--force", help="Give up unmerged work; a git ref keeps it.")] = False,
) -> None:
    """Close a session, which cancels its unfinished tasks and removes its worktree."""
    report(console, await console.client.close_session(id, force=force))


VERBS = (new, show, events, fork, continue_, resume, close)


async def print_transcript(client: "Client", session: str, last: int | None = None) -> None:
    """With `last`, only that many, and no answer that is still being written."""
    messages: deque[Message] = deque(maxlen=last)
    page = await client.messages(session, limit=1000)
    messages.extend(page.items)
    while page.next:
        page = await client.messages(session, limit=1000, cursor=page.next)
        messages.extend(page.items)
    frame = messages[0].frame if messages else 0
    for message in messages:
        if message.frame != frame:
            frame = message.frame
            typer.secho(f"--- frame {frame}: a fresh context ---", dim=True)
        if last and message.state in ("queued", "running"):
            continue
        ending = message.error.code if message.error else message.state if message.state != "completed" else None
        about = ", ".join(filter(None, (message.role, "seed" if message.task is None else None, ending)))
        typer.secho(f"[{one_line(about)}]", bold=True)
        for call in message.tool_calls:
            typer.secho(f"tool {one_line(f'{call.status}: {call.title or call.kind}')}", dim=True)
        print(safe(message.text).rstrip("\n"))


def report(console: Console, session: "Session") -> None:
    if not console.printed_json(session):
        print(one_line(f"{session.id} is {session.closed_reason or session.state}"))
        if session.state == "closed" and session.recovery_ref:
            note(f"unmerged work is kept in the project's ref {session.recovery_ref}")
        if session.state == "closed" and session.kept_folder:
            note(f"files that git could not hold are kept in {session.kept_folder}")


def _status(session: "Session") -> str:
    return session.closed_reason or ("question timed out" if session.timed_out_question else session.activity)
