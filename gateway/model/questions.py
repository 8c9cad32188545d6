"""A running task's request to a person, and which answers fit it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from gateway.model import forms
from gateway.model.codes import Code, Refusal
from gateway.model.states import QuestionState

# How far an agent's own "always" holds. The gateway is not asked about what it covers, and cannot take it back.
Reach = Literal["session", "project", "user", "unknown"]
REACH_IN_WORDS: dict[Reach, str] = {
    "session": "for the rest of this agent's session",
    "project": "for good, in every session and for every caller in this project",
    "user": "for good, in every project of the gateway's user",
    "unknown": "for as long and as widely as the agent decides, maybe for good",
}


class Option(Struct, frozen=True):
    id: str
    name: str
    kind: str
    reach: Reach | None = None  # if it holds beyond this request


class Answer(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request gives exactly one of these. A stored answer has its `decision`, and its `option` or `values`."""

    decision: Literal["allow", "deny"] | None = None
    option: str | None = None
    text: str | None = None
    values: dict[str, Any] | None = None


class Ask(Struct, frozen=True, kw_only=True):
    kind: Literal["permission", "input"]
    text: str
    tool_call: dict[str, Any] | None = None
    options: list[Option] = field(default_factory=list)
    schema: dict[str, Any] | None = None

    def option_of_kind(self, *kinds: str) -> str | None:
        """An option of the first kind on offer. Ids and order differ between agents; kinds do not."""
        return next((option.id for kind in kinds for option in self.options if option.kind == kind), None)

    def reach_of(self, answer: Answer | None) -> Reach | None:
        return next((option.reach for option in self.options if answer and option.id == answer.option), None)

    @property
    def denial(self) -> Answer:
        return Answer("deny", self.option_of_kind("reject_once", "reject_always"))

    def resolve(self, answer: Answer) -> Answer:
        """What the agent is to be told, or a refusal if the answer does not fit."""
        if sum(part is not None for part in astuple(answer)) != 1:
            raise Refusal(Code.INVALID_ANSWER, "give exactly one of decision, option, text and values")
        if answer.decision == "deny":
            return self.denial
        if self.kind == "input":
            text = answer.option if answer.text is None else answer.text
            values = (answer.values or {}) if text is None else forms.from_text(self.schema or {}, text)
            forms.check(self.schema or {}, values)
            return Answer("allow", values=values)
        # "allow" means this once, and is never widened to "always".
        wanted = self.option_of_kind("allow_once") if answer.decision else answer.option
        if chosen := next((option for option in self.options if option.id == wanted), None):
            return Answer("allow" if chosen.kind.startswith("allow") else "deny", chosen.id)
        offered = ", ".join(f"{option.id!r} ({option.kind})" for option in self.options)
        raise Refusal(Code.INVALID_ANSWER, f"no option fits this answer; deny, or name one of: {offered:.1000}")


class Question(Ask, frozen=True, kw_only=True):
    id: str
    caller: str
    session: str
    task: str
    delegate: str
    state: QuestionState = QuestionState.OPEN
    answer: Answer | None = None
    answered_by: str | None = None
    reach: Reach | None = None  # of the answer
    created_at: datetime
    expires_at: datetime
    closed_at: datetime | None = None
