"""What a worktree holds after a turn, and the commands that take it further."""

import shlex
from typing import TYPE_CHECKING

from gateway.cli.review import point_out
from gateway.cli.terminal import note, one_line

if TYPE_CHECKING:
    from gateway.client import Client, Diff, Session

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


def _changes(diff: "Diff") -> list[str]:
    sources, lines = {one.to: one.from_ for one in diff.renames}, []
    for change in (one for one in diff.changes if one.path not in sources.values()):
        name = f"{sources[change.path]} -> {change.path}" if change.path in sources else change.path
        size = "binary" if change.added is None else f"+{change.added} -{change.removed}"
        lines.append(f"  {'renamed' if change.path in sources else change.status:9}{one_line(name)} ({size})")
    more = [f"  and {len(lines) - _LISTED_FILES} more"] if lines[_LISTED_FILES:] else []
    count = f"{len(lines)} file{'s' * (len(lines) > 1)} changed in this session:" if lines else "no file has changed"
    return [count, *lines[:_LISTED_FILES], *more]
