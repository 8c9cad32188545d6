"""Showing a task as it runs. Its text goes to stdout, and all else to stderr."""

import asyncio
import math
import shlex
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from gateway.cli.asking import ask_inline, describe, how_far, how_to_answer, leave_to_others
from gateway.cli.keyboard import Keyboard
from gateway.cli.terminal import note, one_line, print_json, safe
from gateway.cli.transcript import tool_label
from gateway.client import Client, Event, GatewayError, Task
from gateway.client.outage import Outage
from gateway.model.events import Kind
from gateway.model.history import output_text
from gateway.model.turn import Turn
from protocol import jsontext
from protocol.acp.messages import objects

_PATIENCE_SECS, _RETRY_SECS = 2, 0.25


class Watcher:
    def __init__(self, client: Client, keyboard: Keyboard | None, *, quiet: bool = False) -> None:
        """With no keyboard, it says how to answer a question. `quiet` shows nothing but questions."""
        self.continued_as: str | None = None
        self._client = client
        self._keyboard = keyboard
        self._quiet = quiet
        self._turn = Turn()
        self._wants_data = False  # in place of the text
        self._mid_line = False
        self._held: list[str] = []  # the end of the answer, while it may be retracted and a pipe could not unsay it
        self._subagents: dict[str, str] = {}  # what each has said since the last note of it
        self._thinking = False
        self._tool_lines: dict[str, str] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._keyboard_turn = asyncio.Lock()

    async def watch(self, task: Task) -> Task:
        """Follow it to its end. Ctrl-C cancels the task, and a second one leaves at once."""
        loop, earlier = asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)
        interrupted = asyncio.Event()
        self._wants_data = task.verify is not None and task.verify.schema is not None

        def interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, earlier)
            loop.call_soon_threadsafe(interrupted.set)

        signal.signal(signal.SIGINT, interrupt)
        cancelling = asyncio.create_task(self._cancel_when(interrupted, task))
        explaining = asyncio.create_task(self._explain_wait(task))
        try:
            async for event in self._client.events(task.session, task=task.id):
                if event.kind in (Kind.TASK_STARTED, Kind.COMMAND_STARTED):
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
            if not (await self._client.task(task.id, caller=task.caller)).waiting_for:
                self._note("queued, until its delegate is ready")
            for question in (one for one in asked if one.task != task.id):
                self._note(f"an earlier task is waiting: {describe(question)}\n{how_to_answer(question)}")

    def _show(self, event: Event) -> None:
        data, warnings = event.data, len(self._turn.warnings)
        thinking, self._thinking = self._thinking, event.kind == Kind.THOUGHT
        if self._held and self._settles_draft(event):
            self._release()
        if event.kind not in (Kind.SUBAGENT_TEXT, Kind.AGENT_UPDATE, Kind.USAGE):
            self._note_subagents()
        self._turn.add(event.kind, data)
        match event.kind:
            case Kind.QUESTION_OPENED:
                self._asking[data["id"]] = asyncio.create_task(self._ask(data["id"]))
            case Kind.QUESTION_CLOSED if asking := self._asking.pop(data["id"], None):
                asking.cancel()
                by = f" by {data['answered_by']}" if data["answered_by"] else ""
                answer = f": {data['answer']['decision']}{how_far(data['reach'])}" if data.get("reach") else ""
                self._note(f"question {data['state']}{by}{answer}")
            case Kind.CHILD_TASK if data["tool"] == "continue_as":
                self.continued_as = data["id"]
                self._note("the agent will go on in a fresh context")
            case Kind.STEER if data["delivery"] == "queued" and "question" in data:
                self.continued_as = data["id"]
                self._note("the agent will hear the reason in its next turn")
            case _ if self._quiet:
                pass
            case Kind.TEXT | Kind.TEXT_RETRACTED if self._wants_data:
                pass
            case Kind.CHILD_TASK if data["tool"] == "candidate":
                self._note(f"{data['delegate']} tries it, in session {data['session']}")
            case Kind.TURN_ENDED:
                self._release()
            case Kind.CHECK_ENDED:
                self._note(one_line(f"check {data['name']} {data.get('problem') or 'passed'}", 600), dim=False)
            case Kind.REPAIR:
                self._end_line()
                self._note(f"repair {data['number']}: the failure goes back to the agent", dim=False)
            case Kind.TEXT:
                self._held.append(data["text"])
                if not data.get("draft") or sys.stdout.isatty():
                    self._release()
            case Kind.TEXT_RETRACTED:
                self._retract(data["text"])
            case Kind.SUBAGENT_TEXT:
                name = str(data.get("subagent"))
                self._subagents[name] = self._subagents.get(name, "") + data["text"]
            case Kind.STEER:
                self._note(f"steer, {data['delivery']}: {one_line(data['text'])}")
            case Kind.PERMISSION if data.get("decided_by") and data["decision"] == "allow":
                self._note(f"allowed by {one_line(data['decided_by'])}")
            case Kind.PERMISSION if data.get("reach") and data["rule"] != "ask":
                self._note(f"answered by the delegate's permissions: {data['decision']}{how_far(data['reach'])}")
            case Kind.THOUGHT if not thinking:
                self._note("thinking")
            case Kind.TOOL_CALL | Kind.TOOL_CALL_UPDATE:
                call = self._turn.tool_calls[data["id"]]
                line = tool_label(call, "running" if call.is_open else call.status)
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
            case Kind.COMMAND_STARTED:
                self._note(f"{data['name']}: {one_line(data['command'])}")
            case Kind.COMMAND_OUTPUT:
                self._note("\n".join(f"  {line}" for line in data["text"].splitlines()))
            case Kind.COMMAND_ENDED if data["name"] == "setup":
                self._note(f"{data['name']} {data['problem'] or 'succeeded'}")
            case Kind.TASK_WAITING if data["for"] != "setup":  # which speaks for itself
                self._note(f"queued: {one_line(data['message'])}")
            case Kind.PROGRESS if data["message"]:
                self._note(one_line(data["message"]))
            case Kind.WARNING if len(self._turn.warnings) > warnings:
                self._note(f"warning: {data['message']}")
            case Kind.TASK_REQUEUED:
                self._held.clear()
                self._note(f"trying again: {one_line(data['error']['message'])}")

    def _settles_draft(self, event: Event) -> bool:
        """A subagent works beside the answer, so what it does settles nothing."""
        data, calls = event.data, self._turn.tool_calls
        if event.kind == Kind.QUESTION_OPENED:
            call = calls.get(str(jsontext.dig(data, "tool_call", "id")))
            return not (call and call.subagent)
        is_new_call = event.kind == Kind.TOOL_CALL or (event.kind == Kind.TOOL_CALL_UPDATE and data["id"] not in calls)
        return is_new_call and not data.get("subagent")

    def _release(self) -> None:
        self._write("".join(self._held))
        self._held.clear()

    def _retract(self, void: str) -> None:
        held = "".join(self._held)
        self._held = [held[: max(0, len(held) - len(void))]]
        if len(void) > len(held):
            self._end_line()
            self._note(f'the agent tries again; ignore its text from "{one_line(void, 40)}" to here', dim=False)

    def _note_subagents(self) -> None:
        for text in filter(str.strip, self._subagents.values()):
            self._note(f"subagent: {one_line(text)}")
        self._subagents.clear()

    async def _ask(self, question_id: str) -> None:
        async with self._keyboard_turn:
            # The watch ends this when it gives up.
            question = await Outage(math.inf).outlast(partial(self._client.question, question_id))
            if question.state != "open":
                return
            self._note(describe(question), dim=False)
            if self._keyboard:
                await ask_inline(self._client, question, self._keyboard)
            else:
                await leave_to_others(self._client, question)

    def _finish(self, task: Task) -> None:
        if self._quiet or task.is_command:
            return
        if self._wants_data:
            if not task.error:
                print_json(task.data)
            elif text := result_text(task):
                note(f"the answer was: {one_line(text, 1000)}")
            return
        text, shown = result_text(task), self._turn.text.removesuffix("".join(self._held))
        if not text.startswith(shown):
            self._end_line()
        self._write(text.removeprefix(shown))
        self._end_line()
        note_attachments(task)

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


def attachments_of(output: Any) -> list[dict[str, Any]]:
    """Those of an agent's output. An LDP delegate's is printed whole, whatever its members are called."""
    is_agents = isinstance(output, dict) and {"text", "stop_reason"} <= output.keys()
    return objects(output.get("attachments")) if is_agents else []


def note_attachments(task: Task) -> None:
    attachments = attachments_of(task.result)
    for one in attachments:
        note(one_line(f"attachment: {one.get('name')} ({one.get('media_type')})"), dim=False)
    if attachments:
        note(f"save one with: ldp-gateway tasks attachment {shlex.quote(task.id)} NAME > FILE")


def result_text(task: Task) -> str:
    return output_text(None if task.result is None and task.state != "completed" else jsontext.raw(task.result))
