"""A question as `input-required`, and a message as its answer."""

import re

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict, replace

from gateway.config.schema import APP
from gateway.model import forms, parts
from gateway.model.codes import Code, Refusal
from gateway.model.questions import Answer, Latest, Question
from gateway.model.tasks import Task
from protocol import jsontext
from protocol.a2a.messages import AGENT, USER, Message, Part

_YES = frozenset({"yes", "y", "allow", "approve", "approved", "ok", "okay"})
_NO = frozenset({"no", "n", "deny", "reject", "decline"})
_TAG = re.compile("[0-9a-f]{6}")
_SHOWN = ("id", "kind", "options", "schema", "tool_call", "expires_at")
_ANSWER_BYTES = 256 * 1024


def message_for(task: Task, question: Question, others: Latest) -> Message:
    if (theirs := parts.message_in(question.original)) and theirs.parts:
        return replace(theirs, message_id=question.id, role=AGENT, context_id=task.session, task_id=task.id)
    how, fields = "", forms.fields_of(schema := question.schema or {})
    if not fields:
        yes = f"yes {_tag(question)}" if _may_mean_another(others) else "yes"
        how = f'\n\nAnswer "{yes}" to allow this once, or "no".'
    elif len(needed := forms.needed_of(schema)) > 1:
        how = f"\n\nAnswer with a JSON object that has: {', '.join(needed)}."
    elif choices := forms.choices_in_words(fields[needed[0]]):
        how = f"\n\nThe choices are: {choices}."
    if fields and _may_mean_another(others):
        how += f'\n\nIf your answer is yes, say "yes {_tag(question)}".'
    shown = {name: value for name, value in asdict(question).items() if name in _SHOWN and value}
    metadata = jsontext.raw({APP: {"question": shown}})
    return Message(question.id, AGENT, [Part(text=question.text + how)], task.session, task.id, metadata=metadata)


def answer_to(task: Task, question: Question) -> Message | None:
    """If it was given through this door."""
    sent = parts.message_in(question.answer.original) if question.answer else None
    return replace(sent, role=USER, context_id=task.session, task_id=task.id) if sent and sent.parts else None


def is_an_answer(message: Message, latest: Latest) -> bool:
    """Whether it can only have been meant for a question."""
    data = parts.lone_data(message.parts)
    is_as_on_v1 = (
        data is not None and latest.questions and jsontext.fields(data).keys() & {"decision", "option", "values"}
    )
    return bool(is_as_on_v1 or _named_by(message, latest)) or " ".join(_words_of(message)) in _YES | _NO


def read_answer(message: Message, question: Question, others: Latest) -> Answer | None:
    """None if it would allow something, and may have been meant for another question."""
    if not question.original and any(one.raw is not None for one in message.parts):
        raise Refusal(Code.UNSUPPORTED_INPUT, "this question takes no file; answer it with text or data")
    is_a_form = bool(forms.fields_of(question.schema or {}))
    if is_a_form and not question.original and (named := _named_by(message, others)):
        if named.id != question.id:
            raise _not_open()
        return Answer(text=_words_of(message)[0])
    answer, is_named = _meaning_of(message, question)
    is_a_yes = " ".join(_words_of(message)) in _YES and not question.original  # an A2A agent's own shows no code
    allows = is_a_yes if is_a_form else question.resolve(answer).decision == "allow"
    return None if allows and _may_mean_another(others) and not is_named else answer


def as_original(message: Message) -> str:
    if len(original := jsontext.encode(message)) > _ANSWER_BYTES:
        raise Refusal(Code.TOO_LARGE, f"an answer may take {_ANSWER_BYTES} bytes; send a larger file by its URL")
    return original.decode()


def _meaning_of(message: Message, question: Question) -> tuple[Answer, bool]:
    """With whether it names the question."""
    text, data = parts.text_of(message.parts), [one.data for one in message.parts if one.data is not UNSET]
    if question.original:
        return Answer(text=text), False
    if len(data) == 1 == len(message.parts):
        return _in_data(jsontext.loose(data[0]), question)
    words, fields = _words_of(message), forms.fields_of(question.schema or {})
    is_a_no = " ".join(words) in _NO
    if not fields:
        if words[:1] and words[0] in _YES and (not words[1:] or (not words[2:] and _TAG.fullmatch(words[1]))):
            if words[1:] not in ([], [_tag(question)]):
                raise _not_open()
            return Answer("allow"), bool(words[1:])
        return Answer("deny", text=None if is_a_no else text), False
    if len(fields) > 1 and text.lstrip().startswith("{"):
        return _in_data(jsontext.loads(text.encode()), question)
    try:
        question.resolve(answer := Answer(text=text.strip()))
    except Refusal:
        if not is_a_no:
            raise
        answer = Answer("deny")
    return answer, False


def _in_data(given: object, question: Question) -> tuple[Answer, bool]:
    """A form's values, or else an answer of /v1. Python's SDK sends 1 as 1.0."""
    if not isinstance(given, dict):
        raise Refusal(Code.INVALID_ANSWER, 'as data, an answer is an object such as {"decision": "allow"}')
    if given.keys() & forms.fields_of(question.schema or {}).keys():
        given = {"values": given}
    if isinstance(values := given.get("values"), dict):
        values |= {name: int(one) for name, one in values.items() if isinstance(one, float) and one.is_integer()}
    if (named := given.pop("question", None)) not in (None, question.id):
        raise _not_open()
    try:
        return msgspec.convert(given, Answer), named is not None
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_ANSWER, f"it is neither the form's values nor an answer: {error!s:.300}") from None


def _may_mean_another(latest: Latest) -> bool:
    """One has expired or was answered elsewhere, so a yes that was meant for that may come, or come again."""
    closed = [one.answer for one in latest.questions if one.closed_at]
    return not (latest.is_all and all(answer and answer.original for answer in closed))


def _named_by(message: Message, latest: Latest) -> Question | None:
    """The question whose code follows its yes."""
    first, *rest = _words_of(message) or [""]
    return next((one for one in latest.questions if first in _YES and rest == [_tag(one)]), None)


def _words_of(message: Message) -> list[str]:
    return parts.text_of(message.parts).strip("\ufeff \t\r\n\"'`").rstrip(".!").lower().split(maxsplit=2)


def _not_open() -> Refusal:
    return Refusal(Code.QUESTION_CLOSED, "that is not the question that is open now; get the task to see it")


def _tag(question: Question) -> str:
    return question.id[:6]
