"""`ldp-gateway chat`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.sessions import Preset, Project, print_transcript
from gateway.cli.terminal import BAD_USAGE, fail, note, one_line

if TYPE_CHECKING:
    from gateway.client import Client, Session

_RECALLED_MESSAGES = 6


async def chat(
    console: Console,
    skill: Annotated[str | None, typer.Argument(help="Default: the session's last, else the first on offer.")] = None,
    session: Annotated[str | None, typer.Option("--session", "--resume", help="Resume this session.")] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Resume the newest session.")] = False,
    delegate: Annotated[str | None, typer.Option(help="Talk to this delegate.")] = None,
    project: Project = None,
    preset: Preset = None,
) -> None:
    """Talk with a delegate. Ctrl-C cancels the turn; Ctrl-D leaves, and keeps the session."""
    from gateway.cli.keyboard import Keyboard
    from gateway.cli.watch import Watcher
    from gateway.client import Refused, Task

    client, keyboard = console.client, Keyboard()

    async def turn(task: Task) -> None:
        task = await Watcher(client, keyboard, quiet=console.json).watch(task)
        if not console.printed_json(task) and task.error:
            note(f"{task.state}: {task.error.code}: {task.error.message}")

    if (session and project) or ((session or latest) and preset):
        fail("a session that is resumed keeps its project and preset", BAD_USAGE)
    current = await _resumed(client, session, latest, delegate, project)
    skill = skill or await _usual_skill(client, current, delegate)
    if not current and (project or preset):  # at once, so that a mistake shows before anything is typed
        current = await client.create_session(delegate=delegate, project=project, preset=preset)
    if current and current.workspace:
        note(f"working in {current.workspace.path}")
    note(f"chatting with {skill}; Ctrl-C cancels a turn, Ctrl-D leaves")
    try:
        if current:
            unfinished = [task for task in (await client.tasks(session=current.id)).items if not task.ended]
            if not console.json:
                await print_transcript(client, current.id, _RECALLED_MESSAGES)
            for task in reversed(unfinished):
                await turn(task)
        with suppress(EOFError):
            while (line := await keyboard.line("> ")) not in ("/exit", "/quit"):
                if not line:
                    continue
                current = current or await client.create_session(delegate=delegate)
                if current.title is None:
                    current = await client.change_session(current.id, title=one_line(line, 60))
                try:
                    await turn(await client.submit(skill, line, session=current.id))
                except Refused as refusal:
                    note(str(refusal))
    finally:
        if current:
            note(f"come back with: ldp-gateway chat --session {current.id}")


async def _resumed(
    client: "Client", session: str | None, latest: bool, delegate: str | None, project: str | None
) -> "Session | None":
    if latest and not session:
        if not (
            recent := (await client.sessions(project=project, caller=(await client.whoami()).name, limit=100)).items
        ):
            fail("there is no session to resume", BAD_USAGE)
        session = max(recent, key=lambda one: (one.state == "open", one.active_at)).id
    return await client.resume(session, delegate=delegate) if session else None


async def _usual_skill(client: "Client", session: "Session | None", delegate: str | None) -> str:
    named = delegate or (session.delegate if session else None)
    offered = [skill for one in await client.delegates() if named in (None, one.name) for skill in one.skills]
    if session and session.skill and (session.skill in offered or not offered):
        return session.skill
    if not offered:
        fail("no skill is on offer; see `ldp-gateway delegates`", BAD_USAGE)
    return offered[0]
