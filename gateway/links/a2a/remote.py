"""An A2A agent's task as we know it, and what of that has become events of our own task."""

import hashlib
from typing import Any

from msgspec import UNSET, Raw
from msgspec.structs import replace

from gateway.config.schema import APP
from gateway.links.link import Job, MaybeSent
from gateway.model import attachments, parts
from gateway.model.codes import Code, Refusal, failure
from gateway.model.events import Kind
from protocol import jsontext
from protocol.a2a import messages
from protocol.a2a.messages import (
    Artifact,
    ArtifactUpdate,
    Event,
    Json,
    Message,
    Part,
    State,
    Status,
    StatusUpdate,
    Task,
)

_EVENT_BYTES = 100  # what an event counts beside its data


class RemoteTask:
    def __init__(self, job: Job, most_bytes: int, id: str | None) -> None:
        self.id = id
        self.context: str | None = None
        self.status = Status()
        self.is_whole = id is None  # no update of it has been missed
        self.answered: str | None = None  # its question, from when an answer may have been sent until it moves on
        self.last_word: Message | None = None  # with which a reply has closed, though there is a task
        self._artifacts: dict[str, Artifact] = {}
        self._metadata: Json = UNSET
        self._is_a_message = False  # whose texts are no chunks
        self._reporter = job.reporter
        self._taken = [one.name for one in job.task.given]
        self._bytes_left = most_bytes
        self._news: list[ArtifactUpdate | StatusUpdate] = []  # yet to be told
        self._told: dict[str, Artifact] = {}
        self._has_told = id is not None  # an earlier holder may have
        self._is_rejoined, self._has_said = id is not None, False
        self._text_is_live = True  # until an artifact changes other than at the end of all the text

    @property
    def has_ended(self) -> bool:
        return self.status.state in messages.ENDED

    @property
    def is_asking(self) -> bool:
        return self.status.state in messages.ASKING

    @property
    def question(self) -> str | None:
        """Tells what it asks from what it has asked before. Some agents stamp each reply anew."""
        asked = (self.status.state, self.status.message or self.status.timestamp)
        return hashlib.sha256(jsontext.encode(asked)).hexdigest()[:16] if self.is_asking else None

    @property
    def awaits_answered(self) -> bool:
        return self.answered is not None and self.question == self.answered

    def take(self, event: Event) -> None:
        if isinstance(event, Message) and self.id:
            return self._news.append(StatusUpdate(self.id, Status(State.WORKING, _mended(event))))
        self.context = event.context_id or self.context
        if isinstance(event, Message):  # an answer with no task
            self.status, self._metadata, self._is_a_message = Status(State.COMPLETED), event.metadata, True
            self._artifacts = {"result": Artifact("result", event.parts)} if event.parts else {}
            return None
        if self.id not in (None, id := event.id if isinstance(event, Task) else event.task_id):
            raise MaybeSent(failure(Code.BAD_REPLY, "the delegate's reply is about another task"))
        self.id = id
        if isinstance(event, ArtifactUpdate):
            self._spend(event)
            messages.apply(self._artifacts, _named(event.artifact, 0), event.append)
            return self._news.append(event)
        event.status = self._meant_by(event.status)
        said = event.status.message and _mended(event.status.message)
        is_new, self.status = said != self.status.message, event.status
        self.answered = self.answered if self.awaits_answered else None
        metadata = UNSET if isinstance(event, Task) else event.metadata
        if ((said and is_new) or metadata is not UNSET) and not (self.has_ended or self.is_asking):
            self._news.append(StatusUpdate(id, event.status, metadata=metadata))
        if isinstance(event, Task):
            found = (_named(one, number) for number, one in enumerate(event.artifacts or ()) if one.parts)
            self._artifacts = {one.artifact_id: one for one in found}
            self._metadata, self._news = event.metadata, [one for one in self._news if isinstance(one, StatusUpdate)]
            if self._has_told or not self.has_ended:
                self._news += self._differences(with_changes=self.has_ended or self.is_asking)
        elif metadata is not UNSET:
            self._spend(metadata)
            self._metadata = jsontext.raw(messages.members_of(self._metadata) | messages.members_of(metadata))
        return None

    def tell(self) -> None:
        """A task that ends in its first reply needs no events."""
        news, self._news = self._news, []
        if self.has_ended and not self._has_told:
            return
        self._has_told = True
        for one in news:
            more = {"metadata": one.metadata} if one.metadata else {}
            if isinstance(one, ArtifactUpdate):
                told = {"artifact": one.artifact, "append": bool(one.append), "last_chunk": bool(one.last_chunk)}
                self._reporter.emit(Kind.ARTIFACT, told | more)
                self._add_text(one)
                messages.apply(self._told, one.artifact, one.append)
            else:
                self._spend(said := one.status.message)
                text = parts.text_of(said.parts) if said else None
                self._reporter.emit(Kind.PROGRESS, {"progress": None, "message": text, "a2a_message": said, **more})
        if self._is_rejoined or self.has_ended:
            self._is_rejoined, text, before = False, parts.text_in(self._told.values()), self._reporter.turn.text
            if not text.startswith(before):
                self._reporter.emit(Kind.TEXT_RETRACTED, {"text": before, "of_artifacts": True})
            self._say(text.removeprefix(before))

    def output(self) -> Raw | None:
        """In the form of any agent's. Its files become attachments. None if there is nothing to give."""
        artifacts, message = list(self._artifacts.values()), self.status.message
        if not (artifacts or message or self.status.state == State.COMPLETED):
            return None
        said = [part for one in artifacts for part in one.parts]
        everything = [*said, *(message.parts if message else ())]
        is_answer = (self._is_a_message or not artifacts) and self.status.state == State.COMPLETED
        text = parts.text_of(everything) if is_answer else parts.text_in(artifacts)
        output: dict[str, Any] = {"text": text, "stop_reason": None}
        if len(data := [one.data for one in (everything if is_answer else said) if one.data is not UNSET]) == 1:
            output["data"] = data[0]
        if named := self._attach(everything):
            output["attachments"] = named
        native = {"artifacts": artifacts, "message": message, "metadata": self._metadata}
        return jsontext.raw(output | {name: one for name, one in native.items() if one not in (None, UNSET)})

    def _meant_by(self, status: Status) -> Status:
        """Python's SDK for 0.3 only drops the text of a question that is answered. After a message it does no more."""
        known, last_word, self.last_word = self.status, self.last_word, None
        if not (self.is_asking and known.message and status.timestamp and status == replace(known, message=None)):
            return status
        return Status(State.COMPLETED, last_word) if last_word else known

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

    def _add_text(self, update: ArtifactUpdate) -> None:
        """In time that grows only with the update. Whatever this leaves out is put right at the end."""
        if self._is_rejoined or not self._text_is_live:
            return
        known, text = self._told.get(update.artifact.artifact_id), parts.text_of(update.artifact.parts, "")
        if known is None:
            self._say("\n\n" * bool(text and self._has_said) + text)
        elif known is not next(reversed(self._told.values())):
            self._text_is_live = False
        elif update.append:
            last = parts.text_of(known.parts[-1:])
            self._say(parts.text_of([*known.parts[-1:], *update.artifact.parts], "").removeprefix(last))
        else:
            self._text_is_live = text.startswith(before := parts.text_of(known.parts, ""))
            self._say(text.removeprefix(before) * self._text_is_live)

    def _say(self, text: str) -> None:
        if text:
            self._has_said = True
            self._reporter.emit(Kind.TEXT, {"text": text, "draft": True, "of_artifacts": True})

    def _spend(self, told: object) -> None:
        self._bytes_left -= len(jsontext.encode(told)) + _EVENT_BYTES
        if self._bytes_left < 0:
            raise MaybeSent(failure(Code.TOO_LARGE, "the delegate's updates passed limits.output_bytes"))


def _named(artifact: Artifact, number: int) -> Artifact:
    """It cannot pass for one that the gateway adds."""
    id = artifact.artifact_id or f"artifact-{number}"
    artifact.artifact_id = f"delegate-{id}" if id.startswith(f"{APP}-") else id
    return artifact


def _mended(message: Message) -> Message:
    """With what A2A requires of it."""
    message.role, message.message_id = messages.AGENT, message.message_id or "unnamed"
    return message
