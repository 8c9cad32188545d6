"""Earlier turns as messages, and as text for a delegate that was not there."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, field

from gateway.model.answers import agents_members
from gateway.model.attachments import Attachment, named_in_words
from gateway.model.sessions import Said
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.turn import ToolCall
from gateway.model.vocabulary import Failure, as_text
from protocol import jsontext
from protocol.acp.messages import objects

_OVERHEAD_BYTES = 16  # of a message's heading
_CUT = "\n[... cut ...]\n"


class Message(Struct, kw_only=True):
    role: str
    text: str
    frame: int
    at: datetime
    task: str | None = None  # None in a seed
    delegate: str | None = None
    state: TaskState | None = None
    error: Failure | None = None
    thoughts: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    plan: list[dict[str, Any]] | None = None
    subagents: dict[str, str] = field(default_factory=dict)  # what each said
    warnings: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    steer: str | None = None  # its id, if this is input that joined the task's turn


class History(Struct):
    """What a delegate has to be told before a task."""

    instructions: str | None = None
    seed: list[Said] = field(default_factory=list)
    turns: list[Said] = field(default_factory=list)
    cut: bool = False
    summary_failed: bool = False
    handed_on: list[str] = field(default_factory=list)  # from agents that began this very task
    steers: list[str] = field(default_factory=list)  # that joined earlier attempts at it
    resets: list[str] = field(default_factory=list)  # what has been done to its files between turns
    verifying: list[str] = field(default_factory=list)  # what its answer must fit, and how earlier ones have failed
    heard: int = 0  # what `Conversation.heard` becomes once this has been taken in
    still_running: bool = False  # an earlier turn is left out, as it has not ended

    def as_text(self) -> str:
        parts = [f"<instructions>\n{self.instructions}\n</instructions>"] if self.instructions else []
        if said := [*self.seed, *self.turns]:
            parts.append(
                "The conversation so far follows, for context only. Do not do its work again."
                + (" Its oldest part is left out." if self.cut else "")
                + f"\n<conversation>\n{transcript(said)}\n</conversation>"
            )
        parts += [
            "Another agent began the task below and had to stop. Its changes are in your folder: check them, and "
            f"finish the work. It had got this far:\n<unfinished>\n{work}\n</unfinished>"
            for work in self.handed_on
        ]
        parts += [f"<workspace>\n{message}\n</workspace>" for message in self.resets]
        parts += [f"The user has added this to the task below:\n<added>\n{text}\n</added>" for text in self.steers]
        return "\n\n".join([*parts, *self.verifying])


def transcript(said: Sequence[Said]) -> str:
    return "\n\n".join(f"[{message.role}]\n{message.text}" for message in said)


def size_of(said: Sequence[Said]) -> int:
    return sum(len(message.text.encode()) + len(message.role) + _OVERHEAD_BYTES for message in said)


def newest_within(said: Sequence[Said], budget: int) -> tuple[list[Said], bool]:
    """The newest messages that fit, and whether anything was left out."""
    kept: list[Said] = []
    for message in reversed(said):
        if (size := size_of([message])) > budget:
            text, half = message.text.encode(), (budget - len(message.role) - _OVERHEAD_BYTES - len(_CUT)) // 2
            if half > 0:
                kept.append(
                    Said(message.role, _CUT.join(end.decode(errors="ignore") for end in (text[:half], text[-half:])))
                )
            return kept[::-1], True
        kept.append(message)
        budget -= size
    return kept[::-1], False


def output_text(output: Raw | None) -> str:
    """An agent's text, a string as it is, and other JSON indented."""
    if output is None:
        return ""
    return jsontext.readable(agents_members(output).get("text", output))


def said_in(task: Task) -> list[Said]:
    asked = as_text(task.input)
    if task.has_joined:
        return [Said("user", f"(said during the turn before) {asked}")]
    if given := task.given:
        asked += f"\n(attached, and not repeated here: {named_in_words(given)})"
    output = task.result
    notes = [output_text(output)]
    if made := [one for one in task.attachments if one.direction == "output"]:
        notes.append(f"(attached: {named_in_words(made)})")
    if output and (calls := jsontext.fields(output).get("tool_calls")):
        for call in objects(jsontext.loose(calls)):
            notes.append(f"(tool call, {call.get('status')}: {call.get('title')})")
    if task.error:
        notes.append(f"(this turn did not finish: {task.error.code})")
    return [Said("user", asked), Said("assistant", "\n".join(note for note in notes if note))]


def with_context(payload: Raw, context: str) -> Raw:
    """Put a history into an LDP input, keeping the input's shape where it has one."""
    if jsontext.is_string(payload):
        return jsontext.raw(f"{context}\n\n{jsontext.readable(payload)}")
    members = jsontext.fields(payload)
    if not members or "prior_context" in members:
        members = {"input": payload}
    return jsontext.raw({**members, "prior_context": context})
