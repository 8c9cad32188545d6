"""A running task's request to a person, and which answers fit it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from gateway.model import forms
from gateway.model.codes import Code, Refusal
from gateway.model.states import QuestionState


class Option(Struct, frozen=True):
    id: str
    name: str
    kind: str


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
    created_at: datetime
    expires_at: datetime
    closed_at: datetime | None = None
