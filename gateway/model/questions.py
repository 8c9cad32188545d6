"""A running task's request to a person, and which answers fit it."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from gateway.model import forms, tool_requests
from gateway.model.codes import Code, Refusal
from gateway.model.states import QuestionState
from protocol import jsontext

NETWORK = "network"  # the kind of a sandbox's request for a host, beside those of an agent's tools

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
    """A request gives one of the first four, or a denial with its reason as `text`, or an allowance to `remember`.

    A stored answer has its `decision`, its `option` or `values`, and any reason.
    """

    decision: Literal["allow", "deny"] | None = None
    option: str | None = None
    text: str | None = None
    values: dict[str, Any] | None = None
    remember: Literal["session"] | None = None
    original: str | None = None  # the A2A message that it came as, in JSON


class Settled(NamedTuple):
    answer: Answer
    rule: str | None = None  # that decided it, if no person did


class Ask(Struct, frozen=True, kw_only=True):
    kind: Literal["permission", "input"]
    text: str
    tool_call: dict[str, Any] | None = None
    options: list[Option] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    original: str | None = None  # the A2A message that it came as, in JSON

    def option_of_kind(self, *kinds: str) -> str | None:
        """An option of the first kind on offer. Ids and order differ between agents; kinds do not."""
        return next((option.id for kind in kinds for option in self.options if option.kind == kind), None)

    def reach_of(self, answer: Answer | None) -> Reach | None:
        return next((option.reach for option in self.options if answer and option.id == answer.option), None)

    @property
    def denial(self) -> Answer:
        return Answer("deny", self.option_of_kind("reject_once", "reject_always"))

    @property
    def sameness(self) -> str:
        """Equal for two permissions that ask for the same thing."""
        return hashlib.sha256(jsontext.encode(tool_requests.essence_of(self.tool_call or {}))).hexdigest()

    def resolve(self, answer: Answer) -> Answer:
        """What the agent is to be told, or a refusal if the answer does not fit."""
        reason = answer.text if answer.decision == "deny" else None
        if sum(part is not None for part in astuple(answer)[:4]) != 1 + (reason is not None):
            raise Refusal(
                Code.INVALID_ANSWER, "give exactly one of decision, option, text and values, or deny with a text"
            )
        if answer.remember and not (answer.decision == "allow" and self.kind == "permission"):
            raise Refusal(Code.INVALID_ANSWER, 'remember goes with the decision "allow", for a permission')
        if answer.decision == "deny":
            return replace(self.denial, text=(reason or "").strip() or None)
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
    for_operator: bool = False  # it is the gateway's own, and only an operator may allow it
    state: QuestionState = QuestionState.OPEN
    answer: Answer | None = None
    answered_by: str | None = None
    reach: Reach | None = None  # of the answer
    remembered: bool = False  # the gateway allows the same again in this session, until that is withdrawn
    created_at: datetime
    expires_at: datetime
    closed_at: datetime | None = None


class Latest(NamedTuple):
    """A page of a task's questions, open or not, oldest first."""

    questions: Sequence[Question] = ()
    is_all: bool = True

    @property
    def first_open(self) -> Question | None:
        return next((one for one in self.questions if one.state == QuestionState.OPEN), None)


NO_QUESTIONS = Latest()


class Approval(Struct, frozen=True, kw_only=True):
    """An allowance that is remembered for a session. It has its question's id."""

    id: str
    kind: str  # of the tool
    text: str
    by: str
    created_at: datetime
