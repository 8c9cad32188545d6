"""Showing a task as it runs. Its text goes to stdout, and all else to stderr."""

import asyncio
import signal
import sys
from contextlib import suppress

from gateway.cli.asking import ask_inline, describe, how_to_answer
from gateway.cli.keyboard import Keyboard
from gateway.cli.terminal import note, one_line, safe
from gateway.client import Client, Event, GatewayError, Task
from gateway.model.events import Kind
from gateway.model.history import output_text
from gateway.model.turn import Turn
from protocol import jsontext

_PATIENCE_SECS, _RETRY_SECS = 2, 0.25


class Watcher:
    def __init__(self, client: Client, keyboard: Keyboard | None, *, quiet: bool = False) -> None:
        """With no keyboard, it says how to answer a question. `quiet` shows nothing but questions."""
        self.continued_as: str | None = None
        self._client = client
        self._keyboard = keyboard
        self._quiet = quiet
        self._turn = Turn()
        self._mid_line = False
        self._thinking = False
        self._tool_lines: dict[str, str] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._keyboard_turn = asyncio.Lock()

    async def watch(self, task: Task) -> Task:
        """Follow it to its end. Ctrl-C cancels the task, and a second one leaves at once."""
        loop, earlier = asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)
        interrupted = asyncio.Event()

        def interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, earlier)
            loop.call_soon_threadsafe(interrupted.set)

        signal.signal(signal.SIGINT, interrupt)
        cancelling = asyncio.create_task(self._cancel_when(interrupted, task))
        explaining = asyncio.create_task(self._explain_wait(task))
        try:
            async for event in self._client.events(task.session, task=task.id):
                if event.kind == Kind.TASK_STARTED:
                    explaining.cancel()
                self._show(event)
            task = await self._client.result(task.id, caller=task.caller)
        except GatewayError:
            self._end_line()
            self._note(f"the task is stored and goes on; see: ldp-gateway tasks show {task.id} --wait")
            raise
        finally:
            signal.signal(signal.SIGINT, earlier)
            for pending in (cancelling, explaining, *self._asking.values()):
                pending.cancel()
        self._finish(task)
        return task

    async def _cancel_when(self, interrupted: asyncio.Event, task: Task) -> None:
        await interrupted.wait()
        self._note("cancelling")
        while True:  # through an outage too; the watch ends this when it gives up
            with suppress(GatewayError):
                await self._client.cancel(task.id, caller=task.caller)
                return
            await asyncio.sleep(_RETRY_SECS)

    async def _explain_wait(self, task: Task) -> None:
        await asyncio.sleep(_PATIENCE_SECS)
        with suppress(GatewayError):
            asked = (await self._client.questions(state="open", session=task.session)).items
            self._note("queued, until its turn comes and its delegate is ready")
            for question in asked:
                self._note(f"an earlier task is waiting: {describe(question)}\n{how_to_answer(question)}")

    def _show(self, event: Event) -> None:
        data, warnings = event.data, len(self._turn.warnings)
        thinking, self._thinking = self._thinking, event.kind == Kind.THOUGHT
        self._turn.add(event.kind, data)
        match event.kind:
            case Kind.QUESTION_OPENED:
                self._asking[data["id"]] = asyncio.create_task(self._ask(data["id"]))
            case Kind.QUESTION_CLOSED if asking := self._asking.pop(data["id"], None):
                asking.cancel()
                by = data["answered_by"]
                self._note(f"question {data['state']}" + (f" by {by}" if by else ""))
            case Kind.CHILD_TASK if data["tool"] == "continue_as":
                self.continued_as = data["id"]
            case _ if self._quiet:
                pass
            case Kind.TEXT:
                self._write(data["text"])
            case Kind.THOUGHT if not thinking:
                self._note("thinking")
            case Kind.TOOL_CALL | Kind.TOOL_CALL_UPDATE:
                call = self._turn.tool_calls[data["id"]]
                line = f"tool {'running' if call.is_open else call.status}: {one_line(call.title or call.kind)}"
                if call.status == "failed" and (why := call.output or call.content):
                    line += f": {one_line(why if isinstance(why, str) else jsontext.encode(why).decode())}"
                if self._tool_lines.get(call.id) != line:
                    self._tool_lines[call.id] = line
                    self._note(line)
            case Kind.PLAN:
                for entry in self._turn.plan or ():
                    self._note(
                        f"plan [{jsontext.dig(entry, 'status')}] {one_line(str(jsontext.dig(entry, 'content')))}"
                    )
            case Kind.PROGRESS if data["message"]:
                self._note(one_line(data["message"]))
            case Kind.WARNING if len(self._turn.warnings) > warnings:
                self._note(f"warning: {data['message']}")
            case Kind.TASK_REQUEUED:
                self._note(f"trying again: {one_line(data['error']['message'])}")

    async def _ask(self, question_id: str) -> None:
        async with self._keyboard_turn:
            question = await self._client.question(question_id)
            if question.state != "open":
                return
            self._note(describe(question), dim=False)
            if self._keyboard:
                await ask_inline(self._client, question, self._keyboard)
            else:
                self._note(how_to_answer(question))

    def _finish(self, task: Task) -> None:
        if self._quiet:
            return
        text, shown = result_text(task), self._turn.text
        if not text.startswith(shown):
            self._end_line()
        self._write(text.removeprefix(shown))
        self._end_line()

    def _write(self, text: str) -> None:
        if text:
            print(safe(text), end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _note(self, text: str, dim: bool = True) -> None:
        if self._mid_line and sys.stdout.isatty():  # the break is for the eye, and no part of the output
            print(file=sys.stderr)
            self._mid_line = False
        note(text, dim)


def result_text(task: Task) -> str:
    return output_text(None if task.result is None and task.state != "completed" else jsontext.raw(task.result))
