"""`ldp-gateway tasks`."""

import sys
from typing import Annotated

import typer

from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.prefixes import SessionFilter, TaskArgument
from gateway.cli.send import Text, exit_if_failed, read_input
from gateway.cli.terminal import BAD_USAGE, fail, local_time, note, print_table, safe


async def tasks(
    console: Console,
    state: Annotated[str | None, typer.Option(help="queued, running, completed, failed or cancelled.")] = None,
    session: SessionFilter = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List tasks, newest first, or work with one."""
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
    id: TaskArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end.")] = False,
    caller: Owner = None,
) -> None:
    """Print a task's state and result."""
    from gateway.cli.watch import note_attachments, result_text

    task = await (console.client.result if wait else console.client.task)(id, caller=caller)
    if not console.printed_json(task):
        note(f"{task.state}, on {task.delegate}, in session {task.session}")
        for given in task.given:
            note(f"given: {given.name} ({given.media_type})")
        if task.route:
            note(f"why there: {task.route.reason}")
        if text := result_text(task):
            print(safe(text).removesuffix("\n"))
        note_attachments(task)
        for check in task.checks:
            note(f"check {check.name} {check.problem or 'passed'}")
        for child in task.children:
            note(f"{'winner' if child == task.winner else 'child'}: {child}")
        for warning in task.warnings:
            note(f"warning: {warning}")
    exit_if_failed(task)


async def cancel(console: Console, id: TaskArgument, caller: Owner = None) -> None:
    """Cancel a task."""
    task = await console.client.cancel(id, caller=caller)
    if not console.printed_json(task):
        print(safe(task.error.message if task.error and task.state == "cancelled" else f"it had already {task.state}"))


async def feedback(
    console: Console, id: TaskArgument, score: Annotated[float, typer.Argument(min=0, max=1)], caller: Owner = None
) -> None:
    """Say how good a task's result was, from 0 to 1. Routing learns from it."""
    console.printed_json(await console.client.feedback(id, score, caller=caller))


async def steer(
    console: Console,
    task: TaskArgument,
    text: Text = None,
    id: Annotated[
        str | None, typer.Option("--id", help="The steer's id, which makes the command safe to repeat.")
    ] = None,
) -> None:
    """Give a running task more input. It joins the turn if the agent can take it, and is otherwise the next turn."""
    steered = await console.client.steer(task, await read_input(text), id=id)
    if not console.printed_json(steered):
        print("joined" if steered.delivery == "joined" else safe(f"queued as task {steered.task.id}"))


async def attachment(console: Console, id: TaskArgument, name: str, caller: Owner = None) -> None:
    """Write an attachment of a task's input or output to standard output."""
    if sys.stdout.isatty():
        fail("an attachment can hold anything; send it to a file with `> FILE`", BAD_USAGE)
    sys.stdout.buffer.write(await console.client.attachment(id, name, caller=caller))


VERBS = (show, cancel, steer, attachment, feedback)
