"""`ldp-gateway tasks`."""

from typing import Annotated

import typer

from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.send import exit_if_failed
from gateway.cli.terminal import local_time, note, print_table, safe


async def tasks(
    console: Console,
    state: Annotated[str | None, typer.Option(help="queued, running, completed, failed or cancelled.")] = None,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List tasks, newest first, or show or cancel one."""
    page = await console.client.tasks(state=state, session=session, caller=caller, limit=limit, cursor=cursor)
    if not console.printed_json(page):
        rows = [
            (
                t.id,
                f"{t.state} ({t.waiting_for})" if t.waiting_for else t.state,
                t.error and t.error.code,
                t.skill,
                t.delegate,
                t.caller,
                local_time(t.created_at),
            )
            for t in page.items
        ]
        print_table(("ID", "STATE", "ERROR", "SKILL", "DELEGATE", "CALLER", "CREATED"), rows, "no tasks", page.next)


async def show(
    console: Console,
    id: str,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end.")] = False,
    caller: Owner = None,
) -> None:
    """Print a task's state and result."""
    from gateway.cli.watch import note_attachments, result_text

    task = await (console.client.result if wait else console.client.task)(id, caller=caller)
    if not console.printed_json(task):
        note(f"{task.state}, on {task.delegate}, in session {task.session}")
        if task.route:
            note(f"why there: {task.route.reason}")
        if text := result_text(task):
            print(safe(text).removesuffix("\n"))
        note_attachments(task)
        for warning in task.warnings:
            note(f"warning: {warning}")
    exit_if_failed(task)


async def cancel(console: Console, id: str, caller: Owner = None) -> None:
    """Cancel a task."""
    task = await console.client.cancel(id, caller=caller)
    if not console.printed_json(task):
        print(safe(task.error.message if task.error and task.state == "cancelled" else f"it had already {task.state}"))


async def feedback(
    console: Console, id: str, score: Annotated[float, typer.Argument(min=0, max=1)], caller: Owner = None
) -> None:
    """Say how good a task's result was, from 0 to 1. Routing learns from it."""
    console.printed_json(await console.client.feedback(id, score, caller=caller))


VERBS = (show, cancel, feedback)
