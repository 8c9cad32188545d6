"""`ldp-gateway send`."""

import sys
from typing import TYPE_CHECKING, Annotated
from uuid import uuid4

import typer

from gateway.cli.options import ConfigPath, Json, Target, Token, Url
from gateway.cli.terminal import BAD_USAGE, fail, note
from protocol import jsontext

if TYPE_CHECKING:
    from gateway.client import Client, Task


def send(
    skill: Annotated[str, typer.Argument(help="See `ldp-gateway delegates`.")],
    text: Annotated[str | None, typer.Argument(help="The input. Default, or `-`: standard input.")] = None,
    id: Annotated[str | None, typer.Option(help="The task's id, which makes the command safe to repeat.")] = None,
    session: Annotated[str | None, typer.Option(help="Add to this session instead of opening one.")] = None,
    delegate: Annotated[str | None, typer.Option(help="Use this delegate.")] = None,
    json_input: Annotated[bool, typer.Option("--json-input", help="The input is JSON, not a string.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or only print the task's id.")] = True,
    url: Url = None,
    token: Token = None,
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """Hand over a task and print its result. Ctrl-C cancels it."""
    import asyncio

    from gateway.cli.connect import with_client
    from gateway.cli.outcome import show_outcome

    payload, task_id = _read_input(text, json_input), str(uuid4()) if id is None else id

    async def hand_over(client: "Client") -> "Task":
        task = await client.submit(skill, payload, id=task_id, session=session, delegate=delegate)
        try:
            return await client.result(task.id) if wait else task
        except asyncio.CancelledError:
            note("cancelling")
            return await client.cancel(task.id)

    task = with_client(Target(url, token, config, json), hand_over)
    if wait or json:
        show_outcome(task, json)
    else:
        print(task.id)


def _read_input(text: str | None, is_json: bool) -> object:
    if text is None and sys.stdin.isatty():
        note("type the input, then Ctrl-D")
    try:
        data = sys.stdin.buffer.read() if text in (None, "-") else str(text).encode()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if not text.strip():
            fail("the input is empty; give TEXT, or pipe it in", BAD_USAGE)
        return jsontext.validated(text.encode()) if is_json else text
    except UnicodeError:
        fail("the input is not UTF-8 text", BAD_USAGE)
    except jsontext.JsonError as error:
        fail(f"the input is not JSON: {error}", BAD_USAGE)
