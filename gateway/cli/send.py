"""`ldp-gateway send`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note
from gateway.model.text import decode_saved
from protocol import jsontext

if TYPE_CHECKING:
    from gateway.client import Task

Text = Annotated[str | None, typer.Argument(help="The input. Default, or `-`: standard input.")]
TaskId = Annotated[str | None, typer.Option("--id", help="The task's id, which makes the command safe to repeat.")]


async def send(
    console: Console,
    skill: Annotated[str, typer.Argument(help="See `ldp-gateway delegates`.")],
    text: Text = None,
    id: TaskId = None,
    session: Annotated[str | None, typer.Option(help="Add to this session instead of opening one.")] = None,
    delegate: Annotated[str | None, typer.Option(help="Use this delegate.")] = None,
    after: Annotated[str | None, typer.Option(metavar="TASK", help="Run it only once this task has completed.")] = None,
    json_input: Annotated[bool, typer.Option("--json-input", help="The input is JSON, not a string.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow it to its end, or only print its id.")] = True,
) -> None:
    """Hand over a task and stream its result. Ctrl-C cancels it."""
    task = await console.client.submit(
        skill, await read_input(text, json_input), id=id, session=session, delegate=delegate, after=after
    )
    if wait:
        await see_through(console, task)
    elif not console.printed_json(task):
        print(task.id)


async def see_through(console: Console, task: "Task") -> None:
    from gateway.cli.keyboard import Keyboard
    from gateway.cli.watch import Watcher

    keyboard = Keyboard()
    while True:
        watcher = Watcher(console.client, keyboard if keyboard.is_terminal else None, quiet=console.json)
        task = await watcher.watch(task)
        if task.error or not watcher.continued_as:
            break
        note("the agent goes on in a fresh context")
        task = await console.client.task(watcher.continued_as, caller=task.caller)
    if not console.printed_json(task) and sys.stderr.isatty():
        note(f"session {task.session}")
    exit_if_failed(task)


def exit_if_failed(task: "Task") -> None:
    if task.error:
        fail(f"task {task.id} {task.state}: {task.error.code}: {task.error.message}", WORK_FAILED)


async def read_input(text: str | None, is_json: bool = False) -> object:
    if text is None and sys.stdin.isatty():
        note("type the input, then Ctrl-D")
    try:
        if text in (None, "-"):
            from gateway.cli.keyboard import Keyboard

            data = await Keyboard().rest()
        else:
            data = str(text).encode()
        text = decode_saved(data)
        if not text.strip():
            fail("the input is empty; give TEXT, or pipe it in", BAD_USAGE)
        return jsontext.validated(text.encode()) if is_json else text
    except UnicodeError:
        fail("the input is not UTF-8 text", BAD_USAGE)
    except jsontext.JsonError as error:
        fail(f"the input is not JSON: {error}", BAD_USAGE)
