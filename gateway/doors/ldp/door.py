"""The gateway as an LDP delegate."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from gateway.config.schema import Caller
from gateway.core.gateway import Gateway
from gateway.core.verbs.submissions import Arrival
from gateway.doors.ldp.handshake import answer_proposal, card_of
from gateway.doors.ldp.senders import NO_SIGNING, Sender, Senders
from gateway.fairness.threads import parse_aside
from gateway.http.bodies import read_body
from gateway.http.connections import Urgency, connection_of
from gateway.http.exchange import Position, base_url, convert, reply, wait_secs
from gateway.http.streams import stream
from gateway.model import clock
from gateway.model.api import SteerRequest, TaskRequest
from gateway.model.attachments import NewAttachment
from gateway.model.checks import Candidates, Verify
from gateway.model.codes import Code, Refusal
from gateway.model.events import Event, Kind
from gateway.model.options import Options
from gateway.model.questions import Answer, Question
from gateway.model.tasks import OnQuestion, Task
from gateway.store import nonces
from gateway.store.engine.database import StoreUnavailable
from protocol import jsontext, ldp, sse
from protocol.ldp import extension, handshake

_CANCEL_CHECK_SECS = 0.5
_TASK_FIELDS = {
    "after": str | None,
    "attachments": list[NewAttachment],
    "options": Options,
    "on_question": OnQuestion,
    "verify": Verify,
    "candidates": Candidates,
}


_STEER = msgspec.json.Decoder(SteerRequest)


class LdpDoor:
    def __init__(self, gateway: Gateway, senders: Senders) -> None:
        self._gateway = gateway
        self._senders = senders
        self._limits = gateway.config.limits

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/ldp/messages", self._message),
            web.post("/ldp/stream", self._stream),
            web.get("/.well-known/ldp-identity", self._identity),
            web.get("/ldp/identity", self._identity),
            web.get("/ldp/capabilities", self._capabilities),
        ]

    def _card(self, request: web.Request) -> ldp.IdentityCard:
        return card_of(self._gateway, base_url(request, self._gateway.config.gateway))

    async def _identity(self, request: web.Request) -> web.Response:
        return reply(self._card(request))

    async def _capabilities(self, request: web.Request) -> web.Response:
        return reply(handshake.manifest(self._card(request)).capabilities)

    async def _message(self, request: web.Request) -> web.Response:
        envelope, sender = await self._read(request, greets_anyone=True)
        if sender is None:
            gate, answer = NO_SIGNING, self._manifest(request)
        else:
            gate, answer = sender.gate, await self._answer(request, envelope, sender)
        return web.Response(body=gate.seal(self._addressed(answer, envelope)), content_type="application/json")

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        (envelope, sender), feeds = await self._read(request, greets_anyone=False), self._gateway.feeds
        assert sender
        caller, gate = sender.caller, sender.gate
        if caller.public_key:
            raise Refusal(Code.METHOD_NOT_ALLOWED, "a stream cannot be signed whole; use /ldp/messages")
        if not isinstance(envelope.body, ldp.TaskSubmit | ldp.TaskUpdate):
            raise Refusal(Code.INVALID_MESSAGE, "only TASK_SUBMIT and TASK_UPDATE can be streamed")

        def piece(answer: ldp.Body) -> bytes:
            return sse.frame(gate.seal(self._addressed(answer, envelope)))

        async def pieces(task: Task) -> AsyncGenerator[bytes]:
            if not task.ended:
                start = await feeds.start_of(task.session_key, None, task.id)
                async for events in feeds.follow(task.session_key, start or 0, task.id):
                    yield b"".join(
                        [piece(_update_for(task, event)) for event in events if event.kind != Kind.TASK_ENDED]
                    )
                    del events  # an idle watcher holds none
                task = await self._gateway.tasks.get(caller, task.id)
            yield piece(await self._state_of(task))

        await connection_of(request).serve(caller, Urgency.LASTING, watching=True)
        return await stream(request, pieces(await self._task_of(request, envelope, sender)))

    async def _read(self, request: web.Request, *, greets_anyone: bool) -> tuple[ldp.Envelope, Sender | None]:
        """An unsigned HELLO needs no sender."""
        data = await read_body(request, self._limits, partial(self._senders.claim_of, request))
        envelope = await parse_aside(len(data), lambda: ldp.read_envelope(data, self._limits.json_depth))
        is_signed = envelope.signature or "Signature" in request.headers
        if greets_anyone and isinstance(envelope.body, ldp.Hello) and not is_signed:
            return envelope, None
        return envelope, await self._senders.identify(request, envelope, data)

    async def _task_of(self, request: web.Request, envelope: ldp.Envelope, sender: Sender) -> Task:
        """This takes the input out of the envelope, so that a request which waits does not keep it."""
        if isinstance(body := envelope.body, ldp.TaskUpdate):
            await self._refuse_replay(sender)
            return await self._gateway.tasks.get(sender.caller, body.task_id)
        assert isinstance(body, ldp.TaskSubmit)
        envelope.body, envelope.provenance = ldp.TaskSubmit(body.task_id, body.skill), jsontext.NULL
        contract, added = ldp.read_contract(body.contract), extension.unpack(body.gateway)
        fields = {name: convert(added[name], shape, name) for name, shape in _TASK_FIELDS.items() if name in added}
        order = TaskRequest(body.skill, body.input, body.task_id, envelope.session_id, contract=contract, **fields)
        arrival = Arrival(
            payload_mode=envelope.payload_mode,
            reopens=False,
            repeats_anywhere=True,  # a client may open a new session before it sends again
            objection=nonces.replayed() if sender.replayed else _objection_to(envelope.payload_mode),
            nonce=sender.nonce,
            hops=extension.ids_in(added.get("hops")),
            tried_options=convert(added["tried_options"], Options, "tried_options")
            if "tried_options" in added
            else None,
            traceparent=request.headers.get("traceparent"),
        )
        return await self._gateway.submissions.submit(sender.caller, order, arrival)

    async def _refuse_replay(self, sender: Sender) -> None:
        if sender.replayed:
            raise nonces.replayed()
        await self._gateway.submissions.check_first_time(sender.nonce)

    def _manifest(self, request: web.Request) -> ldp.Body:
        return handshake.manifest(self._card(request))

    def _addressed(self, answer: ldp.Body, asked: ldp.Envelope) -> ldp.Envelope:
        session = answer.session_id if isinstance(answer, ldp.SessionAccept) else asked.session_id
        return ldp.new_envelope(
            answer,
            sender=self._gateway.id,
            to=asked.sender,
            now=clock.now(),
            session_id=session or "",
            payload_mode=ldp.negotiate([asked.payload_mode]),
        )

    async def _answer_about_task(self, request: web.Request, envelope: ldp.Envelope, sender: Sender) -> ldp.Body:
        caller, connection, is_poll = sender.caller, connection_of(request), isinstance(envelope.body, ldp.TaskUpdate)
        usual = self._gateway.config.gateway.wait_secs if caller.wait_secs is None else caller.wait_secs
        secs = wait_secs(request, 0 if is_poll else usual)
        added = extension.unpack(envelope.body.gateway) if isinstance(envelope.body, ldp.TaskUpdate) else {}
        urgency = Urgency.CONTROL if "answer" in added else Urgency.LASTING if secs else Urgency.BRIEF
        await connection.serve(caller, urgency, watching=is_poll)
        task = await self._task_of(request, envelope, sender)
        if "answer" in added:
            await self._take_answer(caller, str(added.get("question")), convert(added["answer"], Answer, "answer"))
        if "steer" in added and isinstance(envelope.body, ldp.TaskUpdate) and envelope.body.gateway:
            steer = jsontext.decode(bytes(jsontext.fields(envelope.body.gateway)["steer"]), _STEER)
            steered = await self._gateway.steers.steer(caller, task.id, steer, only_joins=True)
            delivery = steered.delivery if steered.delivery == "joined" else "declined"
            return ldp.TaskUpdate(task.id, None, delivery, extension.pack(delivery=delivery))
        connection.only_waits()
        if "after" in added:
            after, skip = convert(added["after"], Position, "after"), extension.ids_in(added.get("skip"))
            return await self._news_of(caller, task, after, {*skip} - {Kind.TASK_ENDED}, secs)
        return await self._state_of(await self._gateway.tasks.wait(task, secs))

    async def _answer(self, request: web.Request, envelope: ldp.Envelope, sender: Sender) -> ldp.Body:
        if isinstance(envelope.body, (ldp.TaskSubmit, ldp.TaskUpdate)):
            return await self._answer_about_task(request, envelope, sender)
        sessions, tasks, caller, body = self._gateway.sessions, self._gateway.tasks, sender.caller, envelope.body
        urgency = Urgency.CONTROL if isinstance(body, ldp.TaskCancel | ldp.SessionClose) else Urgency.BRIEF
        await connection_of(request).serve(caller, urgency, watching=False)
        if isinstance(body, ldp.TaskCancel):
            with suppress(TimeoutError, StoreUnavailable):  # a repeat does no harm, and a wait would
                async with asyncio.timeout(_CANCEL_CHECK_SECS):
                    await self._refuse_replay(sender)
            return await self._state_of(await tasks.cancel(caller, body.task_id))
        await self._refuse_replay(sender)
        match body:
            case ldp.Hello():
                return self._manifest(request)
            case ldp.SessionPropose():
                return await answer_proposal(self._gateway, caller, envelope.session_id, handshake.read_proposal(body))
            case ldp.Attestation():
                await sessions.attest(caller, envelope.session_id, body.claim, body.evidence)
                return body
            case ldp.SessionClose():
                await self._gateway.lifecycle.close(caller, envelope.session_id)
                return ldp.SessionClose("acknowledged")
            case _:
                raise Refusal(Code.INVALID_MESSAGE, f"{body.type} is a reply, and cannot be sent to a delegate")

    async def _take_answer(self, caller: Caller, question: str, answer: Answer) -> None:
        try:
            await self._gateway.questions.answer(caller, question, answer)
        except Refusal as refusal:
            if refusal.code != Code.QUESTION_CLOSED:  # the peer learns that from the task's events
                raise

    async def _news_of(self, caller: Caller, task: Task, after: int, skip: set[str], secs: float) -> ldp.Body:
        """The task's events after a cursor, as soon as there are any, and its outcome once there are no more."""
        events = await self._gateway.feeds.next_of_task(task.session_key, task.id, after, skip, secs)
        if events is None or [event.kind for event in events] == [Kind.TASK_ENDED]:
            return await self._state_of(await self._gateway.tasks.get(caller, task.id))
        return await self._update(task, [event for event in events if event.kind != Kind.TASK_ENDED])

    async def _state_of(self, task: Task) -> ldp.Body:
        task = await self._gateway.tasks.with_result(task)
        if task.error:
            return _failure_of(task)
        if task.ended:
            return ldp.TaskResult(task.id, task.output, jsontext.raw(task.provenance))
        return await self._update(task, [])

    async def _update(self, task: Task, events: list[Event]) -> ldp.TaskUpdate:
        questions: list[Question] = []
        with suppress(StoreUnavailable):  # the task is stored, so this must not become a refusal
            questions = await self._gateway.questions.open_for(task)
        message = _waiting_for(questions[0].id, questions[0].text) if questions else task.state.value
        waiting = {"waiting_for": task.waiting_for} if task.waiting_for else {}
        return ldp.TaskUpdate(task.id, None, message, extension.pack(questions=questions, events=events, **waiting))


def _failure_of(task: Task) -> ldp.TaskFailed:
    """A gateway before us is also told where it failed, and whether work that was told to stop has really ended."""
    stopped = all(attempt.stopped is not False for attempt in task.attempts)
    return ldp.TaskFailed(
        task.id, jsontext.raw(task.error), extension.pack(stopped=stopped, provenance=task.provenance)
    )


def _objection_to(mode: str) -> Refusal | None:
    if mode in ldp.MODES:
        return None
    return Refusal(Code.PAYLOAD_MODE_FAILED, f"mode {mode!r:.80} is not implemented; use text")


def _update_for(task: Task, event: Event) -> ldp.TaskUpdate:
    """A peer that knows only LDP reads `message`, and our gateways read the event."""
    data, message = jsontext.loads(event.data), event.kind
    if event.kind == Kind.TEXT:
        message = data["text"]
    elif event.kind in (Kind.PROGRESS, Kind.TASK_WAITING):
        message = data["message"]
    elif event.kind == Kind.QUESTION_OPENED:
        message = _waiting_for(data["id"], data["text"])
    return ldp.TaskUpdate(
        task.id, data.get("progress") if event.kind == Kind.PROGRESS else None, message, extension.pack(events=[event])
    )


def _waiting_for(question: str, text: str) -> str:
    return f"waiting for a person to answer question {question}: {text:.500}"
