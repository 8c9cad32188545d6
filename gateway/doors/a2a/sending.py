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
from gateway.core.verbs.submissions import Arrival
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


_WISHES, _NO_WISHES = Decoder(Wishes, strict=False), Wishes()


def check(message: Message, id_chars: int) -> None:
    check_ids(id_chars, messageId=message.message_id, contextId=message.context_id or None)
    if message.role != messages.USER:
        raise Refusal(Code.INVALID_MESSAGE, "message.role must be the user's")
    if not message.parts or any(one.contents != 1 for one in message.parts):
        raise Refusal(Code.INVALID_MESSAGE, "a message has parts, and each has one of text, data, a file or a URL")


def opens_a_task(caller: Caller, send: Send, skill: str | None) -> bool:
    """A client may add the task's id when it sends the first message again."""
    return not (task := send.message.task_id) or task == _task_id(caller, send, skill)


async def start(gateway: Gateway, caller: Caller, send: Send, skill: str | None, request: web.Request) -> Task:
    message, session = send.message, send.message.context_id or None
    metadata, beside = messages.members_of(message.metadata), messages.members_of(send.metadata)
    wishes = _wishes_in(metadata.pop(APP, None) or beside.get(APP))
    beside.pop(APP, None)
    id = _task_id(caller, send, skill)
    skill = skill or await _only_skill(gateway, caller, id)
    files = await parse_aside(
        sum(len(one.raw or "") for one in message.parts), partial(attachments.take_from, message.parts)
    )
    modes = send.configuration.accepted_output_modes if send.configuration else None
    sent = parts.Parted(message.parts, message.message_id, _kept(metadata), message.extensions, _kept(beside), modes)
    objection = None
    if opens := bool(wishes.project or wishes.preset or wishes.base):
        objection = await _open(gateway, caller, session := session or _id_for(id), wishes)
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
        objection=objection,
        payload_mode=TEXT if data is None or jsontext.is_string(data) else SEMANTIC_FRAME,
        hops=tuple(unquote(one.encode(errors="replace"))[:256] for one in hops.split(",")) if hops else (),
        traceparent=request.headers.get("traceparent"),
    )
    enter = partial(gateway.sessions.entry_for, caller, session) if session else None
    try:
        return await gateway.submissions.submit(caller, order, arrival, enter)
    except Refusal as refusal:
        if refusal.code == Code.TASK_ID_CONFLICT:
            raise _reused() from None
        if opens and not objection:
            refusal.detail += f" (its context {session} stays open; send the message again with the same messageId)"
        raise


def _task_id(caller: Caller, send: Send, skill: str | None) -> str:
    """To a client, each skill is another agent."""
    return _id_for(caller.name, skill or "", send.message.message_id)


def skill_in(send: Send) -> str | None:
    named = messages.members_of(send.message.metadata).get("skill") or messages.members_of(send.metadata).get("skill")
    return jsontext.readable(named) if named and jsontext.is_string(named) else None


async def _open(gateway: Gateway, caller: Caller, id: str, wishes: Wishes) -> Refusal | None:
    """Says why it cannot, which does not matter to a message that has been taken before."""
    try:
        gateway.delegates.check_exists(wishes.delegate)
        await gateway.sessions.create(
            caller, SessionRequest(id, wishes.project, preset=wishes.preset, base=wishes.base)
        )
    except Refusal as refusal:
        if refusal.code == Code.SESSION_ID_CONFLICT:
            return Refusal(refusal.code, "that context exists; `project`, `base` and `preset` are for a new one")
        return refusal
    return None


async def go_on(gateway: Gateway, caller: Caller, message: Message) -> Task:
    """A message for a task answers its question, or else steers it. Gives the task that takes it up."""
    task = await gateway.tasks.get(caller, message.task_id or "")
    if message.context_id and message.context_id != task.session:
        raise Refusal(Code.INVALID_MESSAGE, "contextId: that task is in another context")
    steer_id = _id_for(task.id, message.message_id)
    if await gateway.tasks.find(caller.name, steer_id):
        return await _steer(gateway, caller, task, message, steer_id)
    questions = await gateway.questions.latest_of(task)
    async for earlier in gateway.questions.all_of(task):  # second, so that it sees a twin which has come between
        if _has_answered(message, task, earlier):
            return task
    if task.ended:
        raise A2aError(Reason.UNSUPPORTED_OPERATION, "this task has ended; to go on, send only its contextId")
    if (question := questions.first_open) is None:
        if asking.is_an_answer(message, questions):
            raise Refusal(Code.QUESTION_CLOSED, "this task has no open question; it may have expired")
        return await _steer(gateway, caller, task, message, steer_id)
    try:
        if answer := asking.read_answer(message, question, questions):
            await gateway.questions.answer(caller, question.id, answer, asking.as_original(message))
    except Refusal:
        if not _has_answered(message, task, await gateway.questions.get(caller, question.id)):  # by its twin
            raise
    return task


def _has_answered(message: Message, task: Task, question: Question) -> bool:
    if (first := asking.answer_to(task, question)) is None or first.message_id != message.message_id:
        return False
    if not jsontext.same(jsontext.raw(first.parts), jsontext.raw(message.parts)):
        raise _reused()
    return True


def _reused() -> Refusal:
    return Refusal(Code.TASK_ID_CONFLICT, "this messageId has been used for another message; give each its own")


async def _steer(gateway: Gateway, caller: Caller, task: Task, message: Message, id: str) -> Task:
    if any(one.raw is not None for one in message.parts):
        raise Refusal(Code.UNSUPPORTED_INPUT, "a running task takes no file; send it with only the contextId")
    steer = SteerRequest(jsontext.raw(parts.text_of(message.parts)), id)
    return (await gateway.steers.steer(caller, task.id, steer)).task


def _wishes_in(given: Raw | None) -> Wishes:
    try:
        return jsontext.decode(bytes(given), _WISHES) if given else _NO_WISHES
    except jsontext.JsonError as error:
        raise Refusal(Code.INVALID_MESSAGE, f"metadata.{APP}: {error}") from None


async def _only_skill(gateway: Gateway, caller: Caller, task_id: str) -> str:
    if len(offered := [one for one in gateway.delegates.skills() if caller.may_use(one)]) == 1:
        return offered[0]
    if known := await gateway.tasks.find(caller.name, task_id):
        return known.skill
    if not offered:
        raise Refusal(Code.UNAVAILABLE, "no skill is on offer now")
    how = "send to /a2a/SKILL, or name it as metadata.skill"
    raise Refusal(Code.NO_DELEGATE, f"there are several skills, so {how}: {', '.join(offered):.1000}")


def _kept(metadata: dict[str, Raw]) -> messages.Json:
    return jsontext.raw(metadata) if metadata else UNSET


def _id_for(*names: str) -> str:
    return str(uuid5(NAMESPACE_OID, "\n".join(("a2a", *names))))
