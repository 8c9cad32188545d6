"""An A2A agent's task as we know it, and what of that has become events of our own task."""

import hashlib
from typing import Any

from msgspec import UNSET, Raw

from gateway.links.link import Job, MaybeSent
from gateway.model import attachments, parts
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind
from protocol import jsontext
from protocol.a2a import messages
from protocol.a2a.messages import Artifact, ArtifactUpdate, Event, Json, Message, Part, State, Status, Task

_EVENT_BYTES = 100  # what an event counts beside its data


class RemoteTask:
    def __init__(self, job: Job, most_bytes: int, id: str | None) -> None:
        self.id = id
        self.context: str | None = None
        self.status = Status()
        self.is_whole = id is None  # no update of it has been missed
        self._artifacts: dict[str, Artifact] = {}
        self._metadata: Json = UNSET
        self._last_said: Message | None = None  # in its history
        self._reporter = job.reporter
        self._taken = [one.name for one in job.task.given]
        self._bytes_left = most_bytes
        self._news: list[ArtifactUpdate | Message] = []  # yet to be told
        self._told: dict[str, Artifact] = {}
        self._has_told = id is not None  # an earlier holder may have

    @property
    def has_ended(self) -> bool:
        return self.status.state in messages.ENDED

    @property
    def is_asking(self) -> bool:
        return self.status.state in messages.ASKING

    @property
    def question(self) -> str | None:
        """Tells what it asks from what it has asked before."""
        return hashlib.sha256(jsontext.encode(self.status)).hexdigest()[:16] if self.is_asking else None

    def take(self, event: Event) -> None:
        if isinstance(event, Message) and self.id:
            return self._news.append(event)
        self.context = event.context_id or self.context
        if isinstance(event, Message):  # an answer with no task
            self.status, self._metadata = Status(State.COMPLETED), event.metadata
            self._artifacts = {"result": Artifact("result", event.parts)}
            return None
        if self.id not in (None, id := event.id if isinstance(event, Task) else event.task_id):
            raise MaybeSent(failure(Code.BAD_REPLY, "the delegate's reply is about another task"))
        self.id = id
        if isinstance(event, ArtifactUpdate):
            self._spend(event)
            messages.apply(self._artifacts, event.artifact, event.append)
            return self._news.append(event)
        before, self.status = self.status.message, event.status
        if (said := event.status.message) and said != before and not (self.has_ended or self.is_asking):
            self._news.append(said)
        if isinstance(event, Task):
            self._artifacts = {one.artifact_id or str(n): one for n, one in enumerate(event.artifacts or ())}
            self._last_said = next((one for one in (event.history or ())[-1:] if one.role == messages.AGENT), None)
            self._metadata, self._news = event.metadata, [one for one in self._news if isinstance(one, Message)]
            if self._has_told or not self.has_ended:
                self._news += self._differences(with_changes=self.has_ended or self.is_asking)
        elif event.metadata is not UNSET:
            self._spend(event.metadata)
            self._metadata = jsontext.raw(messages.members_of(self._metadata) | messages.members_of(event.metadata))
        return None

    def tell(self) -> None:
        """A task that ends in its first reply needs no events."""
        news, self._news = self._news, []
        if self.has_ended and not self._has_told:
            return
        self._has_told = True
        for one in news:
            if isinstance(one, ArtifactUpdate):
                self._tell_of(one)
            else:
                self._spend(one)
                said = {"progress": None, "message": parts.text_of(one.parts), "a2a_message": one}
                self._reporter.emit(Kind.PROGRESS, said)

    def output(self) -> Raw | None:
        """In the form of any agent's. Its files become attachments. None if there is nothing to give."""
        artifacts, message = list(self._artifacts.values()), self.status.message
        if not (artifacts or message) and self._last_said:
            artifacts = [Artifact("result", self._last_said.parts)]
        if not (artifacts or message or self.status.state == State.COMPLETED):
            return None
        said = [part for one in artifacts for part in one.parts]
        everything = [*said, *(message.parts if message else ())]
        is_answer = not artifacts and self.status.state == State.COMPLETED
        text = parts.text_of(everything) if is_answer else parts.text_in(artifacts)
        output: dict[str, Any] = {"text": text, "stop_reason": None}
        if len(data := [one.data for one in (everything if is_answer else said) if one.data is not UNSET]) == 1:
            output["data"] = data[0]
        if named := self._attach(everything):
            output["attachments"] = named
        native = {"artifacts": artifacts, "message": message, "metadata": self._metadata}
        return jsontext.raw(output | {name: one for name, one in native.items() if one not in (None, UNSET)})

    def _attach(self, found: list[Part]) -> list[dict[str, object]]:
        try:
            files = list(map(attachments.as_output, attachments.take_from(found, self._taken)))
        except Refusal as refusal:
            raise MaybeSent(failure(Code.BAD_REPLY, f"the delegate's {refusal.detail}")) from None
        for file in files:
            self._reporter.attach(file)
        return [{"name": about.name, "media_type": about.media_type, "size": about.size} for about, _ in files]

    def _differences(self, *, with_changes: bool) -> list[ArtifactUpdate]:
        """From what has been told. A part that grows at each poll would be stored whole each time, so it waits."""
        found = []
        for id, now in self._artifacts.items():
            told = self._told.get(id)
            if told and len(told.parts) < len(now.parts) and told.parts == now.parts[: len(told.parts)]:
                found.append(ArtifactUpdate("", Artifact(id, now.parts[len(told.parts) :]), append=True))
            elif told is None or (with_changes and told != now):
                whole = Artifact(id, [*now.parts], now.name, now.description, now.extensions, now.metadata)
                found.append(ArtifactUpdate("", whole))
        for update in found:
            self._spend(update)
        return found

    def _tell_of(self, update: ArtifactUpdate) -> None:
        id, added = update.artifact.artifact_id, update.artifact.parts
        last = next(reversed(self._told.values()), None)
        goes_on = update.append and last and last.artifact_id == id and last.parts and last.parts[-1].text
        messages.apply(self._told, update.artifact, update.append)
        told = {"artifact": update.artifact, "append": bool(update.append), "last_chunk": bool(update.last_chunk)}
        self._reporter.emit(Kind.ARTIFACT, told | ({"metadata": update.metadata} if update.metadata else {}))
        if goes_on and all(one.text is not None for one in added):
            more = parts.text_of(added, "")
        else:
            text, before = parts.text_in(self._told.values()), self._reporter.turn.text
            if not text.startswith(before):
                self._spend(before)
                self._reporter.emit(Kind.TEXT_RETRACTED, {"text": before, "of_artifacts": True})
                self._spend(text)
            more = text.removeprefix(before)
        if more:
            self._reporter.emit(Kind.TEXT, {"text": more, "draft": True, "of_artifacts": True})

    def _spend(self, told: object) -> None:
        self._bytes_left -= len(jsontext.encode(told)) + _EVENT_BYTES
        if self._bytes_left < 0:
            raise MaybeSent(failure(Code.TOO_LARGE, "the delegate's updates passed limits.output_bytes"))
