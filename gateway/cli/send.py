"""`ldp-gateway send`."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateway.cli import agent_flags, places, summary, verify_flags
from gateway.cli.command import Console
from gateway.cli.prefixes import IdOf
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note, safe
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
    session: Annotated[
        str | None, IdOf.SESSION, typer.Option(help="Add to this session instead of opening one.")
    ] = None,
    project: places.Project = None,
    here: places.Here = False,
    base: places.Base = None,
    delegate: Annotated[str | None, typer.Option(help="Use this delegate.")] = None,
    after: Annotated[
        str | None, IdOf.TASK, typer.Option(metavar="TASK", help="Run it only once this task has completed.")
    ] = None,
    json_input: Annotated[bool, typer.Option("--json-input", help="The input is JSON, not a string.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow it to its end, or only print its id.")] = True,
    attach: agent_flags.Attach = None,
    model: agent_flags.Model = None,
    mode: agent_flags.Mode = None,
    option: agent_flags.Option = None,
    verify: verify_flags.Verify = False,
    check: verify_flags.Checks = None,
    repairs: verify_flags.Repairs = 0,
    schema: verify_flags.Schema = None,
    race: verify_flags.Race = None,
    escalate: verify_flags.Escalate = None,
    on_question: Annotated[
        Literal["ask", "deny", "fail"] | None, typer.Option(help="If the agent asks: wait for a person, deny, or fail.")
    ] = None,
    timeout: Annotated[  # noqa: ASYNC109
        float | None, typer.Option(min=0.001, max=1e8, metavar="SECS", help="The gateway stops it this long from now.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, max=1e9, metavar="USD", help="The gateway stops it at this reported cost.")
    ] = None,
) -> None:
    """Hand over a task and stream its result. Ctrl-C cancels it."""
    from gateway.cli.connect import is_own_gateway
    from gateway.cli.opening import submit_in_new_session
    from gateway.model.vocabulary import Budget, Contract, Policy

    client = console.client
    if (place := await places.read_place(client, project, here, base)) and session:
        fail("a session keeps its own place, so --session goes without --project and --here", BAD_USAGE)
    checked = verify_flags.read_verify(verify, check, repairs, schema)
    candidates = verify_flags.read_candidates(race, escalate)
    options, reads_stdin = agent_flags.read_options(model, mode, option), text in (None, "-")
    if "-" in (attach or ()) and reads_stdin:
        fail("standard input cannot be both the input and an attachment; give TEXT", BAD_USAGE)
    if not (reads_stdin or "-" in (attach or ())) and agent_flags.may_have_piped_input():
        note("warning: standard input is not sent, as TEXT is given; add `--attach -` to send it too", dim=False)
    if text is None and " " in skill:
        note(f"{skill!r:.80} is taken as the skill; if it is the task, write `ldp-gateway send SKILL TEXT`", dim=False)
    input, attachments, contract = await read_input(text, json_input), await agent_flags.read_attachments(attach), None
    if timeout is not None or max_cost is not None:
        deadline = None if timeout is None else datetime.now(UTC) + timedelta(seconds=timeout)
        policy = Policy("fail_closed", None if max_cost is None else Budget(max_cost_usd=max_cost))
        contract = Contract(policy=policy, deadline=deadline)

    if is_own_gateway.get() and not wait:  # nobody could answer
        on_question = on_question or "deny"

    async def submit(session: str | None) -> "Task":
        return await client.submit(
            skill,
            input,
            id=id,
            session=session,
            delegate=delegate,
            contract=contract,
            after=after,
            attachments=attachments,
            options=options,
            on_question=on_question,
            verify=checked,
            candidates=candidates,
        )

    if place:
        task = await submit_in_new_session(client, id, submit, **place)
        if not task.candidates:
            summary.note_place(await client.session(task.session))
    else:
        task = await submit(session)
        if not session:
            await places.note_if_unseen(client, skill, None if task.candidates else task.delegate)
    if wait:
        await see_through(console, task)
    else:
        note(f"session {task.session}")
        if not console.printed_json(task):
            print(task.id)


async def see_through(console: Console, task: "Task") -> None:
    from gateway.cli.keyboard import Keyboard
    from gateway.cli.watch import Watcher

    keyboard = Keyboard()
    note(f"session {task.session}")
    while True:
        watcher = Watcher(console.client, keyboard if keyboard.is_terminal else None, quiet=console.json)
        with _saying_if_terminated(task):
            task = await watcher.watch(task)
        if task.error or not watcher.continued_as:
            break
        task = await console.client.task(watcher.continued_as, caller=task.caller)
    if not console.printed_json(task):
        if task.candidates:
            await summary.note_candidates(console.client, task)
        elif task.in_workspace:
            await summary.note_work(console.client, task.session)
    exit_if_failed(task)


@contextmanager
def _saying_if_terminated(task: "Task") -> Iterator[None]:
    from gateway.cli.connect import is_own_gateway

    id = shlex.quote(task.id)
    fate = f"goes on; see `ldp-gateway tasks show {id} --wait`, or stop it with `ldp-gateway tasks cancel {id}`"
    if is_own_gateway.get():
        fate = "is stored, and no daemon runs. If it had not begun, the next command runs it; see `ldp-gateway tasks`"
    said = safe(f"\nldp-gateway: terminated; task {id} {fate}\n")

    def terminated(number: int, _: object) -> None:
        with suppress(OSError):
            os.write(2, said.encode())
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    numbers = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, terminated)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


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
