"""What a worktree holds after a turn, and the commands that take it further."""

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway.cli.reports import usage_line
from gateway.cli.review import point_out
from gateway.cli.terminal import note, one_line

if TYPE_CHECKING:
    from gateway.client import Client, Diff, Session, Task

_LISTED_FILES = 20


def note_place(session: "Session") -> None:
    if (place := session.workspace) and place.branch:
        start = session.base or f"the last commit of {place.base or 'HEAD'} (--base chooses another)"
        note(f"working in {place.path}, on a new branch from {start}")


async def note_work(client: "Client", session_id: str) -> None:
    """The task's outcome does not depend on it."""
    from gateway.client import GatewayError

    try:
        session = await client.session(session_id)
        if not (session.project and session.workspace):
            return
        diff = await client.diff(session_id)
    except GatewayError as error:
        note(f"what has changed cannot be shown: {error}")
        return
    id, has_work = shlex.quote(session.id), bool(diff.files or diff.commits)
    note("\n".join(["", *_changes(diff)]), dim=False)
    if diff.checks:
        states = (
            f"{one.name} {'passed' if one.passed else 'failed'}{' on other files' * (not one.is_current)}"
            for one in diff.checks
        )
        note(f"checks: {', '.join(states)}", dim=False)
    point_out([], diff.left_out)
    message = f" -m {shlex.quote(session.title or 'MESSAGE')}" if session.workspace.dirty else ""
    commands = {"go on": f"send {shlex.quote(session.skill or 'SKILL')} TEXT --session {id}"}
    if session.workspace.conflicts:
        note(f"conflicts are still open in: {', '.join(session.workspace.conflicts)}", dim=False)
    elif has_work:
        ways_out = {"merge": f"sessions merge {id}{message}", "push": f"sessions push {id}{message}"}
        if session.base not in (None, "HEAD", session.workspace.base):  # the base may lack what it started from
            del ways_out["merge"]
        commands = {"review": f"sessions diff {id}", **ways_out, **commands}
    commands["discard" if has_work else "close"] = f"sessions close {id}{' --force' * has_work}"
    note("\n".join(f"{name + ':':9}ldp-gateway {command}" for name, command in commands.items()), dim=False)


async def note_candidates(client: "Client", parent: "Task") -> None:
    from gateway.client import GatewayError

    with suppress(GatewayError):
        found = [await client.task(id, caller=parent.caller) for id in parent.children]
        note("")
        for one in found:
            ending = "won" if one.id == parent.winner else one.error.code if one.error else one.state
            secs = (
                f"{(one.ended_at - one.started_at).total_seconds():.0f} s" if one.started_at and one.ended_at else None
            )
            facts = (f"{one.delegate}: {ending}", secs, usage_line(one.usage), f"session {one.session}")
            note("; ".join(filter(None, facts)), dim=False)
        if parent.in_workspace and parent.winner_session:
            await note_work(client, parent.winner_session)
        elif parent.in_workspace:
            note("compare them with: ldp-gateway sessions diff SESSION", dim=False)
        else:
            note("read one with: ldp-gateway sessions show SESSION")
        others = [parent.session, *(one.session for one in found if one.id != parent.winner)]
        if parent.in_workspace:
            commands = (f"ldp-gateway sessions close {shlex.quote(id)} --force" for id in others)
            note(f"when you are done with {'the others' if parent.winner else 'them'}: {'; '.join(commands)}")


def _changes(diff: "Diff") -> list[str]:
    sources, lines = {one.to: one.from_ for one in diff.renames}, []
    for change in (one for one in diff.changes if one.path not in sources.values()):
        name = f"{sources[change.path]} -> {change.path}" if change.path in sources else change.path
        size = "binary" if change.added is None else f"+{change.added} -{change.removed}"
        lines.append(f"  {'renamed' if change.path in sources else change.status:9}{one_line(name)} ({size})")
    more = [f"  and {len(lines) - _LISTED_FILES} more"] if lines[_LISTED_FILES:] else []
    count = f"{len(lines)} file{'s' * (len(lines) > 1)} changed in this session:" if lines else "no file has changed"
    return [count, *lines[:_LISTED_FILES], *more]
