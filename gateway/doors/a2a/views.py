"""A task in A2A's words."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from msgspec import Raw
from msgspec.structs import replace

from gateway.config.schema import APP
from gateway.doors.a2a import asking
from gateway.model import answers, parts
from gateway.model.questions import NO_QUESTIONS, Latest
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.workspaces import Diff
from protocol import jsontext
from protocol.a2a import messages
from protocol.a2a.messages import AGENT, USER, Artifact, Json, Message, Part, State, Status
from protocol.acp.messages import objects

RESULT = "result"  # the id of the artifact that has the answer
ENDINGS = {TaskState.COMPLETED: State.COMPLETED, TaskState.FAILED: State.FAILED, TaskState.CANCELLED: State.CANCELED}


def ours(**facts: object) -> Raw:
    return jsontext.raw({APP: facts})


class View:
    """`task` has its payloads, if they are to be shown."""

    def __init__(self, task: Task, latest: Latest = NO_QUESTIONS) -> None:
        self._task = task
        self._latest, self._questions = latest, latest.questions
        result = task.result
        self._members = members = {} if result is None else answers.agents_members(result)
        self._files = objects(jsontext.loose(members["attachments"])) if "attachments" in members else []
        self.native = parts.parted_output(result) if "artifacts" in members else None
        if native := self.native:
            contents: Iterator[str] = (str(one.get("data", "")) for one in self._files)
            for artifact in native.artifacts:
                artifact.parts = parts.refilled(artifact.parts, contents)
            if native.message:
                native.message.parts = parts.refilled(native.message.parts, contents)

    def task(self, artifacts: list[Artifact] | None, history: list[Message] | None) -> messages.Task:
        return messages.Task(self._task.id, self.status(), self._task.session, artifacts, history, self.metadata())

    def status(self) -> Status:
        task = self._task
        if task.ended_at:
            return status_at(task.ended_at, ENDINGS[task.state], self._last_word())
        if question := self._latest.first_open:
            return status_at(
                question.created_at, State.INPUT_REQUIRED, asking.message_for(task, question, self._latest)
            )
        times = (
            task.created_at,
            *(one.started_at for one in task.attempts),
            *(one.closed_at for one in self._questions),
        )
        return status_at(max(filter(None, times)), State.WORKING if task.attempts else State.SUBMITTED)

    def metadata(self) -> Json:
        task = self._task
        facts = {
            "skill": task.skill,
            "delegate": task.delegate,
            "usage": task.usage,
            "provenance": task.provenance,
            "warnings": task.warnings,
            "error": task.error and replace(task.error, partial_output=None),
            "winner_session": task.winner_session,
        }
        theirs = messages.members_of(self.native.metadata) if self.native else {}
        return jsontext.raw({**theirs, APP: {name: value for name, value in facts.items() if value}})

    def answer(self) -> list[Artifact]:
        """Of a task that has ended."""
        result = self._task.result
        if self.native:
            return self.native.artifacts
        if result is None:
            return []
        if not self._members:
            return [Artifact(RESULT, [parts.part_of(result)], RESULT)]
        files = [
            Part(raw=str(one.get("data", "")), filename=str(one.get("name")), media_type=str(one.get("media_type")))
            for one in self._files
        ]
        return [Artifact(RESULT, [Part(text=jsontext.readable(self._members["text"])), *files], RESULT)]

    def findings(self, diff: Diff | None) -> list[Artifact]:
        """What the gateway adds to its answer."""
        task, found = self._task, dict[str, Part]()
        if task.data is not None:
            found["data"] = Part(data=task.data)
        if diff and diff.files:
            about = ours(revision=diff.revision, files=diff.files, truncated=diff.truncated)
            found["diff"] = Part(text=diff.patch, media_type="text/x-diff", metadata=about)
        if task.checks:
            found["checks"] = Part(data=jsontext.raw({"checks": task.checks}))
        return [Artifact(f"{APP}-{name}", [part], name) for name, part in found.items()]

    def history(self, base_url: str, most: int | None) -> list[Message] | None:
        """Its files are links, as every poll would bring them again."""
        task = self._task
        if most == 0 or task.input is None:
            return None
        sent = parts.parted(task.input) or parts.Parted([parts.part_of(task.input)])
        folder = f"{base_url.rstrip('/')}/v1/tasks/{quote(task.id, safe='')}/attachments/"
        links = (folder + quote(one.name, safe="") for one in task.given)
        said = [one if one.raw is None else replace(one, raw=None, url=next(links, folder)) for one in sent.parts]
        found = [
            Message(sent.message_id or task.id, USER, said, task.session, task.id, None, sent.extensions, sent.metadata)
        ]
        for question in self._questions:
            if question.closed_at:
                found += filter(
                    None, [asking.message_for(task, question, NO_QUESTIONS), asking.answer_to(task, question)]
                )
        if task.error and (last := self._last_word()):  # some clients show a failure by the last message
            found.append(last)
        return found[-(most or len(found)) :]

    def _last_word(self) -> Message | None:
        task = self._task
        if self.native and self.native.message:
            return replace(self.native.message, context_id=task.session, task_id=task.id, reference_task_ids=None)
        return said_by_us(task, f"{task.id}-end", f"{task.error.code}: {task.error.message}") if task.error else None


def status_at(moment: datetime, state: State, message: Message | None = None) -> Status:
    return Status(state, message, messages.timestamp(moment))


def said_by_us(task: Task, id: str, text: str) -> Message:
    return Message(id, AGENT, [Part(text=text)], task.session, task.id)
