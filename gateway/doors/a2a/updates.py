"""A task's log as A2A's updates. An update's cursor is the seq of its event."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import NamedTuple

from msgspec import UNSET, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.core.gateway import Gateway
from gateway.doors.a2a import asking
from gateway.doors.a2a.views import RESULT, View, ours, said_by_us, status_at
from gateway.model import clock
from gateway.model.events import Event, Kind
from gateway.model.tasks import Task
from protocol.a2a import messages
from protocol.a2a.messages import Artifact, ArtifactUpdate, Json, Message, Part, State, StatusUpdate
from protocol.a2a.requests import Version

_HEARTBEAT_SECS = 2  # Python's clients give up after 5 s of silence
_PAGE = 500
_STARTS_AGAIN = (Kind.TASK_REQUEUED, Kind.REPAIR)
_IN_METADATA = (Kind.PLAN, Kind.TOOL_CALL, Kind.TOOL_CALL_UPDATE, Kind.WARNING, Kind.CHECK_ENDED, Kind.TASK_WAITING)


class Update(NamedTuple):
    event: messages.Event
    cursor: int | None = None
    is_last: bool = False


class _Data(Struct):
    """What is read of the events that are no mere metadata."""

    id: str = ""
    text: str = ""
    of_artifacts: bool = False
    artifact: Artifact | None = None
    append: bool = False
    last_chunk: bool = False
    metadata: Json = UNSET
    message: str | None = None
    a2a_message: Message | None = None


_DATA = Decoder(_Data)


class SoFar:
    """A task's log up to a cursor, or up to its end, which is left out."""

    def __init__(self) -> None:
        self.cursor = 0
        self.asked: set[str] = set()
        self._text: list[str] = []
        self._artifacts: dict[str, Artifact] = {}

    @classmethod
    async def read(cls, gateway: Gateway, task: Task, up_to: int | None) -> "SoFar":
        found, after = cls(), "0" if up_to != 0 else None
        while after is not None:
            page = await gateway.feeds.page(task.session_key, int(after), task.id, _PAGE)
            for event in page.items:
                if event.kind == Kind.TASK_ENDED or (up_to is not None and event.seq > up_to):
                    return found
                found._add(event)
            after = page.next
        return found

    @property
    def artifacts(self) -> list[Artifact]:
        text = [Artifact(RESULT, [Part(text="".join(self._text))], RESULT)] if self._text else []
        return [*text, *self._artifacts.values()]

    def _add(self, event: Event) -> None:
        self.cursor = event.seq
        if event.kind in _STARTS_AGAIN:
            self._text, self._artifacts = [""] if self._text else [], {}
        elif event.kind in (Kind.TEXT, Kind.TEXT_RETRACTED, Kind.ARTIFACT, Kind.QUESTION_OPENED):
            data = _DATA.decode(event.data)
            if data.artifact:
                messages.apply(self._artifacts, data.artifact, data.append)
            elif event.kind == Kind.QUESTION_OPENED:
                self.asked.add(data.id)
            elif not data.of_artifacts and event.kind == Kind.TEXT:
                self._text.append(data.text)
            elif not data.of_artifacts:
                self._text = ["".join(self._text).removesuffix(data.text)]


class Updates:
    def __init__(
        self,
        gateway: Gateway,
        task: Task,
        version: Version,
        ending: Callable[[], Awaitable[tuple[View, list[Artifact]]]],
    ) -> None:
        """`ending` gives the ended task, with the gateway's findings."""
        # The frameworks on 0.3 add up all that they are sent, so chunks and then the whole would be said twice.
        self._in_metadata = (*_IN_METADATA, Kind.TEXT, Kind.TEXT_RETRACTED) if version == "0.3" else _IN_METADATA
        self._gateway = gateway
        self._task = task
        self._ending = ending
        self._begun: set[str] = set()  # the ids of the artifacts that the reader has
        self._asked: set[str] = set()
        self._shown: str | None = None  # the question that the reader takes to be open

    async def follow(
        self, after: int | None, history: list[Message] | None, *, ends_at_a_question: bool
    ) -> AsyncGenerator[list[Update]]:
        """First the task as it stood at `after`, or as it stands. An empty list is a heartbeat."""
        task, feeds = self._task, self._gateway.feeds
        if after and await feeds.start_of(task.session_key, after, task.id) is None:
            yield [Update(self._working(history, None)), *await self._end(after)]
            return
        so_far = await SoFar.read(self._gateway, task, after)
        cursor, self._asked, first = so_far.cursor, so_far.asked, self._working(history, so_far.artifacts)
        self._begun = {one.artifact_id for one in first.artifacts or ()}
        asks = await self._question_news(cursor, ends_at_a_question) if self._asked else []
        if asks and isinstance(update := asks[0].event, StatusUpdate):
            first.status = update.status
        yield [Update(first, cursor), *asks]
        if asks and asks[0].is_last:
            return
        del so_far, first, history
        start = await feeds.start_of(task.session_key, cursor, task.id)
        async with aclosing(feeds.follow(task.session_key, start or 0, task.id, _HEARTBEAT_SECS)) as feed:
            async for events in feed:
                found = [update for event in events for update in await self._updates_for(event)]
                if any(one.kind in (Kind.QUESTION_OPENED, Kind.QUESTION_CLOSED) for one in events):
                    is_over = events[-1].kind == Kind.TASK_ENDED
                    found += [] if is_over else await self._question_news(events[-1].seq, ends_at_a_question)
                is_last = bool(found) and found[-1].is_last
                del events
                yield found
                if is_last:
                    return

    def _working(self, history: list[Message] | None, artifacts: list[Artifact] | None) -> messages.Task:
        """The updates that follow bring it to its end, also if it has ended."""
        task = self._task
        status = status_at(task.started_at or task.created_at, State.WORKING if task.attempts else State.SUBMITTED)
        return messages.Task(task.id, status, task.session, artifacts or None, history)

    async def _updates_for(self, event: Event) -> list[Update]:
        task, kind, seq = self._task, event.kind, event.seq
        if kind == Kind.TASK_ENDED:
            return await self._end(seq)
        if kind in self._in_metadata or kind == Kind.TASK_STARTED:
            told = UNSET if kind == Kind.TASK_STARTED else ours(event=kind, data=event.data)
            status = status_at(event.at, State.SUBMITTED if kind == Kind.TASK_WAITING else State.WORKING)
            return [] if self._shown else [Update(StatusUpdate(task.id, status, task.session, told), seq)]
        if kind not in (
            Kind.TEXT,
            Kind.TEXT_RETRACTED,
            Kind.ARTIFACT,
            Kind.PROGRESS,
            Kind.QUESTION_OPENED,
            *_STARTS_AGAIN,
        ):
            return []
        data = _DATA.decode(event.data)
        if kind == Kind.QUESTION_OPENED:
            self._asked.add(data.id)
        elif kind == Kind.PROGRESS and not self._shown:
            said = data.a2a_message or (said_by_us(task, f"{task.id}-{seq}", data.message) if data.message else None)
            said = said and replace(said, context_id=task.session, task_id=task.id, reference_task_ids=None)
            status = status_at(event.at, State.WORKING, said)
            return [Update(StatusUpdate(task.id, status, task.session, data.metadata), seq)]
        elif data.artifact:
            return [self._artifact(data.artifact, data.append, data.last_chunk, seq, data.metadata)]
        elif kind == Kind.TEXT and not data.of_artifacts:
            return [self._artifact(Artifact(RESULT, [Part(text=data.text)], RESULT), True, False, seq)]
        elif kind in _STARTS_AGAIN or (kind == Kind.TEXT_RETRACTED and not data.of_artifacts):
            left = {one.artifact_id: one for one in (await SoFar.read(self._gateway, task, seq)).artifacts}
            void, self._begun = sorted(self._begun), set()
            found = [self._artifact(left.get(id) or Artifact(id, [Part(text="")]), False, False, None) for id in void]
            self._begun = set(left)
            return [*found[:-1], *(one._replace(cursor=seq) for one in found[-1:])]
        return []

    def _artifact(
        self, artifact: Artifact, append: bool, is_whole: bool, cursor: int | None, metadata: Json = UNSET
    ) -> Update:
        append = append and artifact.artifact_id in self._begun
        self._begun.add(artifact.artifact_id)
        return Update(ArtifactUpdate(self._task.id, artifact, self._task.session, append, is_whole, metadata), cursor)

    async def _question_news(self, cursor: int, ends_at_a_question: bool) -> list[Update]:
        """From the questions as they are now, as one in the log may be long closed."""
        task = self._task
        if task.candidates:
            task = await self._gateway.tasks.find(task.caller, task.id) or task
        questions = await self._gateway.questions.latest_of(task)
        question = questions.first_open
        before, self._shown = self._shown, question.id if question and question.id in self._asked else None
        if self._shown == before:
            return []
        if question and self._shown:
            said = asking.message_for(task, question, questions)
            status = status_at(question.created_at, State.INPUT_REQUIRED, said)
            return [Update(StatusUpdate(task.id, status, task.session), cursor, ends_at_a_question)]
        return [Update(StatusUpdate(task.id, status_at(clock.now(), State.WORKING), task.session), cursor)]

    async def _end(self, cursor: int) -> list[Update]:
        """Our chunks are replaced by the whole text, as clients join an artifact's parts in ways of their own."""
        view, findings = await self._ending()
        answer = [one for one in view.answer() if not (view.native and one.artifact_id in self._begun)]
        last = StatusUpdate(self._task.id, view.status(), self._task.session, view.metadata())
        return [*(self._artifact(one, False, True, None) for one in (*answer, *findings)), Update(last, cursor, True)]
