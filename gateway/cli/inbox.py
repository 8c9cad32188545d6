"""`ldp-gateway inbox`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console, Owner
from gateway.cli.terminal import note, one_line

if TYPE_CHECKING:
    from gateway.client import Inbox


async def inbox(
    console: Console,
    follow: Annotated[bool, typer.Option("--follow", help="Go on, with a line for each new one.")] = False,
    caller: Owner = None,
) -> None:
    """Print a line for each of the last tasks to end, and for each open question."""
    if not follow:
        await _tell(console, await console.client.inbox(caller=caller), None)
        return
    before = None
    async for now in console.client.watch_inbox(caller=caller):
        await _tell(console, now, before)
        before = now


async def _tell(console: Console, now: "Inbox", before: "Inbox | None") -> None:
    if console.printed_json(now):
        return
    if not (before or now.ended or now.questions):
        note("no question is open, and no task has ended")
    for task in reversed(now.ended):
        if not (before and task in before.ended):
            print(one_line(f"task {task.id} {task.state}, in session {task.session}", 1000), flush=True)
    for id in reversed(now.questions):
        if not (before and id in before.questions):
            question = await console.client.question(id)
            print(one_line(f"question {id} from {question.delegate}: {question.text}"), flush=True)
