"""A message becomes a task, an answer or a steer. Its id makes each safe to repeat."""

from functools import partial
from urllib.parse import unquote
from uuid import NAMESPACE_OID, uuid5

from aiohttp import web
from msgspec import UNSET, Raw, Struct
from msgspec.json import Decoder

from gateway.config.schema import APP, Caller
from gateway.core.gateway import Gateway
from gateway.core.verbs.ids import check_ids
from gateway.core.verbs.tasks import Arrival
from gateway.doors.a2a import asking
from gateway.fairness.threads import parse_aside
from gateway.model import attachments, parts
from gateway.model.api import SessionRequest, SteerRequest, StrictContract, TaskRequest
from gateway.model.checks import Candidates, Verify
from gateway.model.codes import Code, Refusal
from gateway.model.options import Options
from gateway.model.questions import Question
from gateway.model.tasks import OnQuestion, Task
from gateway.model.vocabulary import SEMANTIC_FRAME, TEXT
from protocol import jsontext
from protocol.a2a import messages
from protocol.a2a.cards import HOPS_HEADER
from protocol.a2a.errors import A2aError, Reason
from protocol.a2a.messages import Message
from protocol.a2a.requests import Send


class Wishes(Struct, frozen=True, forbid_unknown_fields=True):
    """What a message's metadata may ask of the gateway."""

    project: str | None = None
    base: str | None = None
    preset: str | None = None
    delegate: str | None = None
    contract: StrictContract | None = None
    options: Options | None = None
    on_question: OnQuestion | None = None
    verify: Verify | None = None
    candidates: Candidates | None = None


_WISHES, _NO_WISHES = Decoder(Wishes), Wishes()


def check(message: Message, id_chars: int) -> None:
    check_ids(id_chars, messageId=message.message_id, contextId=message.context_id or None)
    if message.role != messages.USER:
        raise Refusal(Code.INVALID_MESSAGE, "message.role must be the user's")
    if not message.parts or any(one.contents != 1 for one in message.parts):
        raise Refusal(Code.INVALID_MESSAGE, "a message has parts, and each has one of text, data, a file or a URL")


async def start(gateway: Gateway, caller: Caller, send: Send, skill: str | None, request: web.Request) -> Task:
    message, session = send.message, send.message.context_id or None
    metadata, beside = messages.members_of(message.metadata), messages.members_of(send.metadata)
    wishes = _wishes_in(metadata.pop(APP, None) or beside.get(APP))
    skill = skill or _skill_in(metadata.get("skill") or beside.get("skill"), gateway, caller)
    beside.pop(APP, None)
    id = _id_for(skill, session or "", message.message_id)
    files = await parse_aside(
        sum(len(one.raw or "") for one in message.parts), partial(attachments.take_from, message.parts)
    )
    modes = send.configuration.accepted_output_modes if send.configuration else None
    sent = parts.Parted(message.parts, message.message_id, _kept(metadata), message.extensions, _kept(beside), modes)
    if wishes.project or wishes.preset or wishes.base:
        opening = SessionRequest(
            session or _id_for(caller.name, id), wishes.project, preset=wishes.preset, base=wishes.base
        )
        session = (await gateway.sessions.create(caller, opening)).id
    order = TaskRequest(
        skill,
        jsontext.raw(sent),
        id,
        session,
        wishes.delegate,
        wishes.contract,
        attachments=files,
        options=wishes.options,
        on_question=wishes.on_question,
        verify=wishes.verify,
        candidates=wishes.candidates,
    )
    data, hops = parts.lone_data(message.parts), request.headers.get(HOPS_HEADER)
    arrival = Arrival(
        payload_mode=TEXT if data is None or jsontext.is_string(data) else SEMANTIC_FRAME,
        hops=tuple(unquote(one.encode(errors="replace"))[:256] for one in hops.split(",")) if hops else (),
        traceparent=request.headers.get("traceparent"),
    )
    enter = partial(gateway.sessions.entry_for, caller, session) if session else None
    try:
        return await gateway.tasks.submit(caller, order, arrival, enter)
    except Refusal as refusal:
        if refusal.code == Code.TASK_ID_CONFLICT:
            raise Refusal(refusal.code, "this messageId has been used for another message; give each its own") from None
        raise


async def go_on(gateway: Gateway, caller: Caller, message: Message) -> Task:
    """A message for a task answers its question, or else steers it. Gives the task that takes it up."""
    task = await gateway.tasks.get(caller, message.task_id or "")
    if message.context_id and message.context_id != task.session:
        raise Refusal(Code.INVALID_MESSAGE, "contextId: that task is in another context")
    steer_id = _id_for(task.id, message.message_id)
    if steer := await gateway.tasks.find(caller.name, steer_id):
        return task if steer.has_joined or not (steer.steering and steer.steering.delivery) else steer
    questions = await gateway.questions.latest_of(task)
    if any(_has_answered(message, task, one) for one in questions):
        return task
    if task.ended:
        raise A2aError(Reason.UNSUPPORTED_OPERATION, "this task has ended; to go on, send only its contextId")
    if (question := asking.first_open(questions)) is None:
        return await _steer(gateway, caller, task, message, steer_id)
    try:
        if answer := asking.read_answer(message, question, questions):
            await gateway.questions.answer(caller, question.id, answer)
    except Refusal:
        if not _has_answered(message, task, await gateway.questions.get(caller, question.id)):  # by its twin
            raise
    return task


def _has_answered(message: Message, task: Task, question: Question) -> bool:
    return (first := asking.answer_to(task, question)) is not None and first.message_id == message.message_id


async def _steer(gateway: Gateway, caller: Caller, task: Task, message: Message, id: str) -> Task:
    if asking.is_yes_or_no(message):
        raise Refusal(Code.QUESTION_CLOSED, "this task has no open question; it may have expired")
    if any(one.raw is not None for one in message.parts):
        raise Refusal(Code.UNSUPPORTED_INPUT, "a running task takes no file; send it with only the contextId")
    steer = SteerRequest(jsontext.raw(parts.text_of(message.parts)), id)
    return (await gateway.steers.steer(caller, task.id, steer)).task


def _wishes_in(given: Raw | None) -> Wishes:
    try:
        return jsontext.decode(bytes(given), _WISHES) if given else _NO_WISHES
    except jsontext.JsonError as error:
        raise Refusal(Code.INVALID_MESSAGE, f"metadata.{APP}: {error}") from None


def _skill_in(named: Raw | None, gateway: Gateway, caller: Caller) -> str:
    if named and jsontext.is_string(named):
        return jsontext.readable(named)
    if len(offered := [one for one in gateway.delegates.skills() if caller.may_use(one)]) == 1:
        return offered[0]
    if not offered:
        raise Refusal(Code.UNAVAILABLE, "no skill is on offer now")
    how = "send to /a2a/SKILL, or name it as metadata.skill"
    raise Refusal(Code.NO_DELEGATE, f"there are several skills, so {how}: {', '.join(offered):.1000}")


def _kept(metadata: dict[str, Raw]) -> messages.Json:
    return jsontext.raw(metadata) if metadata else UNSET


def _id_for(*names: str) -> str:
    return str(uuid5(NAMESPACE_OID, "\n".join(("a2a", *names))))
