"""One session that the editor has open. Its whole log is followed, so turns from before or from elsewhere show too."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gateway.background import Background
from gateway.cli.editor import asking, updates
from gateway.cli.editor.choices import Choices
from gateway.cli.editor.connection import FAILED, Editor, EditorError
from gateway.cli.editor.updates import TurnUpdates, Update
from gateway.cli.transcript import events_after
from gateway.client import Client, Event, GatewayError, NewAttachment, Question, Refused, Session, Task, Unreachable
from gateway.client.outage import Outage
from gateway.model.codes import Code
from gateway.model.events import Kind
from gateway.model.history import output_text
from gateway.model.vocabulary import as_text
from protocol import jsontext
from protocol.ids import new_id

T = TypeVar("T")

_STOP_REASONS = ("max_tokens", "max_turn_requests", "refusal")
_OUTAGE_SECS = 60
_CANCEL_SECS = 10
_PATCH_CHARS = 100_000


class Thread:
    def __init__(self, editor: Editor, client: Client, session: Session, skill: str | None) -> None:
        self.session = session
        self.notes: list[str] = []  # for its next turn
        self.changing = asyncio.Lock()  # settings, prompts and cancels take effect in their order
        self._editor = editor
        self._client = client
        self._skill = skill
        self._cursor = session.head
        self._background = Background()
        self._following: asyncio.Task[None] | None = None
        self._turns: dict[str, TurnUpdates] = {}
        self._own: set[str] = set()  # the tasks that a prompt is waiting for
        self._ended: dict[str, Task] = {}  # of those
        self._next: dict[str, str] = {}  # the task in which one of those goes on
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._typed_for: Question | None = None  # which the next prompt answers
        self._cancelled = asyncio.Event()  # for the prompts so far
        self._change = asyncio.Event()
        self._told: dict[str, Update] = {}

    async def choices(self) -> Choices:
        self.session = await self._client.session(self.session.id)
        return Choices(self.session, await self._client.delegates(), self._skill)

    async def replay(self) -> None:
        """Up to where it is being followed."""
        past = Thread(self._editor, self._client, self.session, self._skill)
        until = self._cursor
        async for event in events_after(self._client, self.session.id):
            if event.seq <= until:
                await past._show(event, is_live=False)
        self._turns = past._turns | self._turns

    def attach(self) -> None:
        if self._following is None or self._following.done():
            self._following = self._background.start(self._follow())

    async def close(self) -> None:
        await self._background.finish()

    async def announce(self) -> Choices:
        """Tell the editor of whatever has changed."""
        choices = await self.choices()
        commands = [
            {"name": one["name"], "description": str(one.get("description", ""))}
            | ({"input": {"hint": hint}} if isinstance(hint := jsontext.dig(one, "input", "hint"), str) else {})
            for one in self.session.commands
            if isinstance(one.get("name"), str)
        ]
        news: dict[str, Update | None] = {
            "available_commands_update": {"availableCommands": commands},
            "config_option_update": {"configOptions": choices.config_options},
            "current_mode_update": choices.modes and {"currentModeId": choices.modes["currentModeId"]},
            "session_info_update": {"title": self.session.title} if self.session.title else None,
        }
        for kind, update in news.items():
            if update and self._told.get(kind) != update:
                self._told[kind] = update
                self._send({"sessionUpdate": kind, **update})
        return choices

    async def prompt(self, text: str, files: list[NewAttachment]) -> str:
        """Gives the stop reason."""
        while self.notes:
            self._send(updates.aside(self.notes.pop(0)))
        cancelled = self._cancelled
        turn, stop = asyncio.ensure_future(self._turn(text, files, cancelled)), asyncio.ensure_future(cancelled.wait())
        try:
            await asyncio.wait([turn, stop], return_when=asyncio.FIRST_COMPLETED)
            if not cancelled.is_set():
                return turn.result()
            if not (await asyncio.wait([turn], timeout=_CANCEL_SECS))[0] or turn.exception():
                self._send(updates.said("\n\n*(The gateway has not confirmed the cancel, so the turn may go on.)*"))
            return "cancelled"
        finally:
            turn.cancel()
            stop.cancel()

    async def cancel(self) -> None:
        """All of the session's unfinished tasks, as one may have begun before the editor came."""
        self._cancelled.set()
        self._cancelled = asyncio.Event()
        async with self.changing:
            self._typed_for = None
            for state in ("queued", "running"):
                for task in (await _insist(partial(self._client.tasks, session=self.session.id, state=state))).items:
                    await _insist(partial(self._client.cancel, task.id, caller=task.caller))

    async def _turn(self, text: str, files: list[NewAttachment], cancelled: asyncio.Event) -> str:
        id = new_id()
        try:
            async with self.changing:
                offered = await _insist(self.choices)
                if cancelled.is_set():
                    return "cancelled"
                if question := await self._awaiting_a_message():
                    self._own.add(id := question.task)
                    await _insist(partial(self._client.answer, question.id, **asking.typed(question, text)))
                    self._typed_for = None if self._typed_for and self._typed_for.id == question.id else self._typed_for
                else:
                    self._own.add(id)
                    await self._submit(id, text, files, offered)
            self.attach()
            while (task := await self._end_of(id)) and (following := self._next.pop(id, None)):
                self._own.discard(id)
                id = following
        finally:
            self._own.discard(id)
        if task and task.error and task.error.code == Code.INVALID_OPTION:
            await self._drop_options(task.error.message)
        return _stop_reason(task) if task else "end_turn"

    async def _awaiting_a_message(self) -> Question | None:
        """From the gateway, as it may have been asked before the editor came."""
        if self._editor.takes_forms or not self.session.open_questions:
            return None
        found = (await _insist(partial(self._client.questions, state="open", session=self.session.id))).items
        return next((one for one in reversed(found) if one.kind == "input"), None)

    async def _drop_options(self, problem: str) -> None:
        """An editor cannot unset one, so each later turn would fail for it."""
        async with self.changing:
            if dropped := (await self.choices()).doubtful():
                kept = {key: value for key, value in self.session.options.items() if key not in dropped}
                await self._client.change_session(self.session.id, options=kept)
                await self.announce()
                now = f"Nothing ran. {', '.join(dropped)} has been unset; check the settings, and send it again"
                raise EditorError(FAILED, f"{problem}. {now}", reason=Code.INVALID_OPTION)

    async def _submit(self, id: str, text: str, files: list[NewAttachment], offered: Choices) -> None:
        session = self.session
        chosen = offered.delegate.name if offered.delegate and session.delegate else None
        if session.state == "closed":
            await _insist(partial(self._client.resume_session, session.id))
        submit = partial(self._client.submit, offered.skill, text, id=id, session=session.id, delegate=chosen)
        try:
            await _insist(partial(submit, attachments=files))
        except Unreachable as error:
            problem = f"{error}. The prompt may have arrived; load this session to see"
            raise EditorError(FAILED, problem, task=id) from None

    async def _end_of(self, id: str) -> Task | None:
        """None if the user's next message is needed first."""
        while id not in self._ended and not self._typed_for:
            assert self._following
            if self._following.done():
                problem = "the gateway is away. The turn is stored and may go on; load this session again to rejoin it"
                raise EditorError(FAILED, problem, task=id)
            self._change.clear()
            await self._change.wait()
        return self._ended.pop(id, None)

    async def _follow(self) -> None:
        try:
            with suppress(GatewayError):
                await _insist(self.announce)
                for question in reversed((await self._client.questions(state="open", session=self.session.id)).items):
                    self._ask(question.id)
                async for event in self._client.events(self.session.id, after=self._cursor):
                    await self._show(event, is_live=True)
        finally:
            self._change.set()

    async def _show(self, event: Event, *, is_live: bool) -> None:
        id, kind, data = event.task, event.kind, event.data
        if kind == Kind.BACKGROUND:
            id, kind, data = data["task"], data["kind"], data["data"]
        if kind == Kind.QUESTION_OPENED and is_live:
            self._ask(data["id"])
        elif kind == Kind.QUESTION_CLOSED:
            self._typed_for = None if self._typed_for and self._typed_for.id == data["id"] else self._typed_for
            if open_one := self._asking.pop(data["id"], None):
                open_one.cancel()
                self._send(updates.aside(f"the question was {data['state']} meanwhile"))
        elif id:
            turn = self._turns.setdefault(id, TurnUpdates(id))
            for update in [*turn.of(kind, data), *await self._more_of(id, kind, data, turn, is_live)]:
                self._send(update)
        self._cursor = event.seq

    async def _more_of(
        self, id: str, kind: str, data: dict[str, Any], turn: TurnUpdates, is_live: bool
    ) -> list[Update]:
        """What is not in the event itself."""
        caller = self.session.caller
        if kind == Kind.TASK_ACCEPTED and not ("steers" in data and is_live) and not (is_live and id in self._own):
            task = await _insist(partial(self._client.task, id, caller=caller))
            if task.is_command or task.has_joined or task.origin:
                return []
            files = [await self._file(id, one.name, one.media_type, "user_message") for one in task.given]
            return [updates.said(as_text(jsontext.raw(task.input)), "user_message"), *files]
        if kind == Kind.ATTACHMENT:
            return [await self._file(id, data["name"], data["media_type"], "agent_message")]
        is_a_reason = kind == Kind.STEER and data["delivery"] == "queued" and "question" in data
        if id in self._own and (is_a_reason or (kind == Kind.CHILD_TASK and data["tool"] == "continue_as")):
            self._next[id] = data["id"]
            self._own.add(data["id"])
        if kind == Kind.TASK_ENDED:
            await self._end(await _insist(partial(self._client.task, id, caller=caller)), turn, is_live)
        return []

    async def _file(self, task: str, name: str, media_type: str, by: str) -> Update:
        content = await _insist(partial(self._client.attachment, task, name, caller=self.session.caller))
        return updates.shown_file(name, media_type, content, by)

    async def _end(self, task: Task, turn: TurnUpdates, is_live: bool) -> None:
        del self._turns[task.id]
        is_unshown = task.result is not None and not (turn.has_text or task.has_joined)
        if is_unshown and (text := output_text(jsontext.raw(task.result))):
            self._send(updates.said(text))
        if task.error and not (is_live and task.id in self._own):
            self._send(updates.said(f"\n\n*({task.error.code}: {task.error.message})*\n"))
        with suppress(GatewayError, EditorError):  # the turn's outcome does not depend on these
            if is_live:
                await self.announce()
            await self._show_changes(task)
        if task.id in self._own:
            self._ended[task.id] = task
            self._change.set()

    async def _show_changes(self, task: Task) -> None:
        """Of a worktree, which is not what the editor has open."""
        session, id = task.winner_session or task.session, task.winner or task.id
        if task.checkpoint and (diff := await self._client.diff(session, task=id)).files:
            title = f"Changed in the worktree; take it with: ldp-gateway sessions merge {session} -m MESSAGE"
            content = updates.as_code(diff.patch[:_PATCH_CHARS], "diff")
            call = {"id": f"{task.id}/changes", "title": title, "status": "completed", "content": content}
            self._send({"sessionUpdate": "tool_call", **updates.tool_call(call)})

    def _ask(self, id: str) -> None:
        if id not in self._asking:
            self._asking[id] = self._background.start(self._settle(id))

    async def _settle(self, id: str, tries: int = 3) -> None:
        try:
            if (question := await _insist(partial(self._client.question, id))).state != "open":
                self._asking.pop(id, None)
            elif question.kind == "input" and not self._editor.takes_forms:
                self._send(updates.said(asking.in_words(question)))
                self._typed_for = question
                self._asking.pop(id, None)
                self._change.set()
            elif answer := await asking.ask(self._editor, self.session.id, question):
                self._asking.pop(id, None)
                await _insist(partial(self._client.answer, id, **answer))
        except (GatewayError, EditorError) as error:
            if isinstance(error, Refused) and error.code == Code.INVALID_ANSWER and tries > 1:
                self._send(updates.aside(f"the answer was not taken: {error}"))
                self._asking[id] = self._background.start(self._settle(id, tries - 1))
            elif not (isinstance(error, Refused) and error.code == Code.QUESTION_CLOSED):
                how = f"Answer with `ldp-gateway questions answer {id}`, or cancel the turn"
                self._send(updates.said(f"\n\n*(A question is still open: {error}. {how}.)*\n"))

    def _send(self, update: Update) -> None:
        self._editor.update(self.session.id, update)


async def _insist(call: Callable[[], Awaitable[T]]) -> T:
    """Through a restart of the gateway. Every call here is safe to repeat."""
    return await Outage(_OUTAGE_SECS).outlast(call)


def _stop_reason(task: Task) -> str:
    if task.error is None:
        reason = jsontext.dig(task.output, "stop_reason")
        return str(reason) if reason in _STOP_REASONS else "end_turn"
    if task.error.code in (Code.CANCELLED, Code.AGENT_REFUSED):
        return "cancelled" if task.error.code == Code.CANCELLED else "refusal"
    raise EditorError(FAILED, f"{task.error.code}: {task.error.message}", reason=task.error.code, task=task.id)
