"""One task on an A2A agent: send it, follow it, pass its questions on, and cancel it.

No server knows a message that it has had before, so none is sent twice. Whatever goes wrong, we ask for the task.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from urllib.parse import quote

from msgspec import UNSET, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.backoff import backoff_secs
from gateway.config.schema import Limits
from gateway.fairness.threads import parse_aside
from gateway.links.a2a import outgoing
from gateway.links.a2a.remote import RemoteTask
from gateway.links.a2a.transport import AgentError, Endpoint
from gateway.links.http_connection import Upload
from gateway.links.http_transport import HttpFault, HttpRefusal
from gateway.links.link import Job, Link, MaybeSent, NotSent, Outcome
from gateway.model import clock, parts
from gateway.model.codes import Code, failure
from gateway.model.questions import Answer, Ask
from gateway.model.sessions import Conversation
from gateway.model.tasks import Handle, Task
from gateway.model.vocabulary import Failure, Provenance
from protocol import jsontext
from protocol.a2a import messages
from protocol.a2a.cards import HOPS_HEADER, Card
from protocol.a2a.errors import Reason
from protocol.a2a.messages import Event, Message, Part, State
from protocol.a2a.requests import Operation

_FIRST_POLL_SECS, _LAST_POLL_SECS = 0.02, 2.0
_NOT_UNDERSTOOD = (Reason.METHOD_NOT_FOUND.code, Reason.VERSION_NOT_SUPPORTED.code)
_UNFIT = (Reason.INVALID_PARAMS.code, Reason.CONTENT_TYPE_NOT_SUPPORTED.code)
_FORM = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
_QUESTION_BYTES = 256 * 1024
_MAY_GO_ON = "the delegate may still be running it"


class Peer(Struct, frozen=True):
    """An agent, as its card last showed it."""

    card: Card
    endpoint: Endpoint


class Place(Struct, frozen=True):
    """An attempt's handle."""

    task: str
    conversation: Conversation
    answers: int = 0
    answered: str | None = None  # the question whose answer may have been sent


PLACE = Decoder(Place)


class A2aLink(Link):
    """It serves one task. The conversation is the agent's context."""

    takes_follow_ups = True

    def __init__(
        self,
        task: Task,
        conversation: Conversation,
        remembers: bool,
        limits: Limits,
        sender: str,
        peer: Callable[[], Peer | None],
        on_release: Callable[["A2aLink"], None],
        place: Place | None = None,
    ) -> None:
        """`place` is that of an attempt to rejoin."""
        super().__init__(task.caller, conversation, remembers)
        self._limits = limits
        self._sender = sender
        self._find_peer = peer
        self._on_release = on_release
        self._place = place
        self._remote: RemoteTask | None = None
        self._known_peer: Peer | None = None
        self._refusal: str | None = None  # of the last answer
        self._can_subscribe = True

    def release(self) -> None:
        self._on_release(self)

    def payload_mode_for(self, task: Task) -> str:
        return task.payload_mode

    def to_store(self, *, briefed: bool) -> Conversation | None:
        return super().to_store(briefed=briefed) if self.conversation.context else None

    async def send(self, job: Job) -> Outcome:
        remote = self._remote_of(job)
        try:
            if self._place:
                job.reporter.input_sent()
            else:
                await self._submit(job, remote)
            await self._follow(job, remote)
        except (NotSent, MaybeSent) as fault:
            if remote.id is None:
                raise
            cut_short = failure(Code.INTERRUPTED, f"the delegate took the task, but now: {fault}")
            error = fault.error if isinstance(fault, MaybeSent) else cut_short
            if remote.has_ended:
                raise MaybeSent(error) from None
            return await self.abort(job, error)
        return self._outcome(job, remote)

    async def abort(self, job: Job, reason: Failure) -> Outcome:
        remote = self._remote_of(job)
        job.reporter.result_room.never_waits = True  # a result that it has just finished must not be missed for that
        with suppress(NotSent, MaybeSent, TimeoutError):
            async with asyncio.timeout(self._limits.cancel_secs):
                with suppress(AgentError, HttpRefusal):  # it may have just ended
                    if remote.id:
                        await self._fetch(Operation.CANCEL, job, remote)
                while remote.id and not (remote.has_ended and remote.is_whole):
                    await asyncio.sleep(_FIRST_POLL_SECS * 5)
                    await self._fetch(Operation.GET, job, remote)
            if remote.status.state == State.COMPLETED:
                return self._outcome(job, remote)
            if remote.has_ended:
                remote.status.message = None  # which would speak of our cancel, and not of its cause
                return Outcome(error=replace(reason, partial_output=remote.output()), stopped=True)
        return Outcome(error=replace(reason, message=f"{reason.message}; {_MAY_GO_ON}"), stopped=False)

    def _remote_of(self, job: Job) -> RemoteTask:
        if self._remote is None:
            self._remote = RemoteTask(job, self._limits.output_bytes, self._place.task if self._place else None)
            self._remote.answered = self._place.answered if self._place else None
        return self._remote

    @property
    def _peer(self) -> Peer:
        """A reload may change its credentials. If it moves the delegate, the task is still where it was sent."""
        found, known = self._find_peer(), self._known_peer
        if found and found is not known and (known is None or known.endpoint.interface == found.endpoint.interface):
            self._known_peer = known = found
        if known is None:
            raise NotSent(failure(Code.UNAVAILABLE, "the delegate's card cannot be had"), 0)
        return known

    @property
    def _streams(self) -> bool:
        return bool((offers := self._peer.card.capabilities) and offers.streaming)

    async def _submit(self, job: Job, remote: RemoteTask) -> None:
        try:
            await self._hear(await self._submission(job), job, remote)
        except AgentError as error:
            if remote.id is None:
                raise NotSent(error.error) if error.code in _NOT_UNDERSTOOD else error from None
        except HttpFault:
            if remote.id is None:
                raise
        if remote.id is None and not remote.has_ended:
            raise MaybeSent(failure(Code.INTERRUPTED, "the delegate's stream ended empty; it may have done the work"))

    async def _submission(self, job: Job) -> AsyncGenerator[tuple[Event, bool]]:
        given, files, peer = await job.reporter.input(), await job.reporter.files(), self._peer
        operation = Operation.STREAM if self._streams else Operation.SEND

        def encoded() -> tuple[bytes, dict[str, str]]:
            skill = job.task.skill if peer.card.gateway_id else None
            message, sent = outgoing.for_task(given, files, job.briefing, skill)
            message.message_id, message.context_id = job.upstream_task, self.conversation.context
            return peer.endpoint.encode(operation, self._sending(message, sent)), self._headers(job, message)

        body, headers = await parse_aside(len(given) + sum(one.about.size for one in files), encoded)
        upload = Upload(body, job.reporter.input_sent)
        return peer.endpoint.ask(operation, None, upload, headers, job.reporter.result_room)

    def _sending(self, message: Message, sent: parts.Parted | None = None) -> dict[str, object]:
        """It is asked not to wait, as only a task whose id we know can be rejoined or cancelled."""
        how: dict[str, object] = {"acceptedOutputModes": (sent and sent.accepted_output_modes) or []}
        if not self._streams:
            how |= {"blocking": False} if self._peer.endpoint.is_legacy else {"returnImmediately": True}
        more = {"metadata": sent.request_metadata} if sent and sent.request_metadata is not UNSET else {}
        return {"message": message, "configuration": how, **more}

    async def _follow(self, job: Job, remote: RemoteTask) -> None:
        polls, stale_since, now = 0, None, asyncio.get_running_loop().time
        while not (remote.has_ended and remote.is_whole):
            await self._look(job, remote)
            assert self._place or remote.has_ended
            if remote.has_ended or not self._place:
                break
            if self._place.answered != remote.answered:
                await self._keep(job, replace(self._place, answered=remote.answered))
            if remote.awaits_answered:  # some agents show the question for as long as they work on its answer
                stale_since = stale_since or now()
                if now() - stale_since >= self._limits.stall_secs:
                    problem = "the delegate still shows a question whose answer it may have had (limits.stall_secs)"
                    raise MaybeSent(failure(Code.STALLED, problem))
            elif remote.is_asking:
                polls, stale_since = 0, None
                await self._pass_on_question(job, remote)
                continue
            elif self._can_subscribe and self._streams and not self._peer.endpoint.is_legacy:
                # Python's SDK for 0.3 stores a chunk again for each subscriber, which spoils the result.
                await self._subscribe(job, remote)
            if not (remote.has_ended or (remote.is_asking and not remote.awaits_answered)):
                polls += 1
                await asyncio.sleep(backoff_secs(polls, _FIRST_POLL_SECS, _LAST_POLL_SECS, factor=1.3))

    async def _subscribe(self, job: Job, remote: RemoteTask) -> None:
        remote.is_whole = False  # not every server begins with the task as it stands
        try:
            await self._hear(self._about(Operation.SUBSCRIBE, job, remote), job, remote)
        except (AgentError, HttpRefusal):
            self._can_subscribe = False
        except (HttpFault, NotSent):
            pass
        remote.is_whole = False

    async def _look(self, job: Job, remote: RemoteTask) -> None:
        """Asking is harmless, so it outlasts a delegate's restart."""
        now = asyncio.get_running_loop().time
        began, failures = now(), 0
        while True:
            try:
                async with asyncio.timeout(self._limits.stall_secs):
                    await self._fetch(Operation.GET, job, remote)
                return await self._note(job, remote)
            except (NotSent, HttpFault, AgentError, TimeoutError) as fault:
                if now() - began >= self._patience(fault):
                    cause = str(fault) or "the delegate does not answer"
                    raise MaybeSent(
                        failure(Code.INTERRUPTED, f"the delegate took the task, but now: {cause}")
                    ) from None
            failures += 1
            await asyncio.sleep(backoff_secs(failures, 2 * _FIRST_POLL_SECS, _LAST_POLL_SECS))

    def _patience(self, fault: Exception) -> float:
        if isinstance(fault, AgentError):
            return 0 if fault.code == Reason.TASK_NOT_FOUND.code else self._limits.retry_secs
        return 0 if isinstance(fault, NotSent) and fault.retry_after is None else self._limits.stall_secs

    async def _fetch(self, operation: Operation, job: Job, remote: RemoteTask) -> None:
        async with aclosing(self._about(operation, job, remote)) as answers:
            async for event, _ in answers:
                if isinstance(event, messages.Task):
                    remote.take(event)
                    remote.is_whole = operation is Operation.GET
                    return
        raise self._peer.endpoint.bad_reply("it is no task")

    def _about(self, operation: Operation, job: Job, remote: RemoteTask) -> AsyncGenerator[tuple[Event, bool]]:
        job.reporter.result_room.release()
        endpoint = self._peer.endpoint
        body = Upload(endpoint.encode(operation, {"id": remote.id}))
        return endpoint.ask(operation, remote.id, body, self._headers(job), job.reporter.result_room)

    async def _hear(self, events: AsyncGenerator[tuple[Event, bool]], job: Job, remote: RemoteTask) -> None:
        """Until the task ends or asks, or the stream ends or falls silent."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.stall_secs if remote.id else None) as silence, aclosing(events):
                message = None
                async for event, has_more in events:
                    remote.take(event)
                    message = event if isinstance(event, Message) else None
                    is_over = remote.has_ended or (remote.is_asking and not remote.awaits_answered)
                    if is_over or not has_more:
                        await self._note(job, remote)
                    if is_over:
                        return
                    if not has_more:
                        silence.reschedule(asyncio.get_running_loop().time() + self._limits.stall_secs)
                    del event
                remote.last_word = message

    async def _note(self, job: Job, remote: RemoteTask) -> None:
        if not self._place:
            self.took(job.heard)
            self.conversation = replace(self.conversation, context=remote.context or self.conversation.context)
            if remote.id and not remote.has_ended:
                await self._keep(job, Place(remote.id, self.conversation))
        remote.tell()
        if job.reporter.is_behind:
            await job.reporter.catch_up()

    async def _keep(self, job: Job, place: Place) -> bool:
        self._place = place
        return await job.reporter.acknowledge(Handle(jsontext.encode(place)))

    async def _pass_on_question(self, job: Job, remote: RemoteTask) -> None:
        """It is withdrawn if the task moves on by itself, as after a login."""
        assert self._place
        question, ask, self._refusal = remote.question, _ask_in(remote.status, self._refusal), None
        asking = asyncio.ensure_future(job.reporter.ask(ask, f"{self._place.answers}/{question}"))
        try:
            is_answered = False
            while not is_answered:
                is_answered = bool((await asyncio.wait([asking], timeout=_LAST_POLL_SECS))[0])
                await self._look(job, remote)  # also after the answer, which must not reach another question
                if remote.question != question:
                    return None
        finally:
            asking.cancel()
        if (answer := asking.result().answer).decision == "deny":  # for which A2A has no word
            problem = f"the delegate asked {ask.text!r:.500}, and got no answer"
            raise MaybeSent(failure(Code.QUESTION_UNANSWERED, problem))
        if not await self._keep(job, replace(before := self._place, answers=before.answers + 1, answered=question)):
            self._place = before  # or a restart would send it again. The stored answer is found on the next round
            return await asyncio.sleep(_LAST_POLL_SECS)
        remote.answered = question
        return await self._deliver(answer, job, remote)

    async def _deliver(self, answer: Answer, job: Job, remote: RemoteTask) -> None:
        assert self._place
        message = outgoing.for_answer(answer)
        message.message_id = f"{job.upstream_task}-{self._place.answers}"
        message.task_id, message.context_id = remote.id, remote.context
        operation, endpoint = Operation.STREAM if self._streams else Operation.SEND, self._peer.endpoint
        body = Upload(endpoint.encode(operation, self._sending(message)))
        events = endpoint.ask(operation, None, body, self._headers(job, message), job.reporter.result_room)
        try:
            with suppress(HttpFault):
                await self._hear(events, job, remote)
        except (NotSent, AgentError) as refusal:
            if isinstance(refusal, NotSent) or refusal.code in _UNFIT:  # whoever answered may try again
                self._refusal, remote.answered = str(refusal), None
        remote.is_whole = False

    def _headers(self, job: Job, message: Message | None = None) -> dict[str, str]:
        headers = {"traceparent": job.traceparent} if job.traceparent else {}
        if message and message.extensions:
            name = "X-A2A-Extensions" if self._peer.endpoint.is_legacy else "A2A-Extensions"
            headers[name] = ",".join(quote(one, safe=":/#?=&%@+")[:500] for one in message.extensions[:10])
        if self._peer.card.gateway_id:
            headers[HOPS_HEADER] = ",".join(quote(one) for one in (*job.task.hops, self._sender))
        return headers

    def _outcome(self, job: Job, remote: RemoteTask) -> Outcome:
        remote.tell()
        state, said = State(remote.status.state), remote.status.message
        why = f": {text:.2000}" if said and (text := parts.text_of(said.parts)) else ""
        if state != State.COMPLETED:
            code = Code.AGENT_REFUSED if state == State.REJECTED else Code.DELEGATE_FAILED
            return Outcome(
                error=failure(code, f"the delegate's task ended as {state.name.lower()}{why}", remote.output())
            )
        card, at = (peer := self._known_peer) and peer.card, clock.now().isoformat()
        name, version = (card.name, card.version) if card else (job.task.delegate, None)
        provenance = Provenance(name[:256], (version or "unknown")[:256], job.payload_mode, timestamp=at)
        return Outcome(output=remote.output(), provenance=provenance)


def _ask_in(status: messages.Status, refusal: str | None) -> Ask:
    message = status.message or Message(role=messages.AGENT)
    said, notes = message.parts, [f"(The last answer was not taken: {refusal})"] if refusal else []
    if len(jsontext.encode(message)) > _QUESTION_BYTES:
        message, said = Message(role=messages.AGENT), [Part(text=parts.text_of(said)[: _QUESTION_BYTES // 8])]
        notes.append("(The question was too large, and this is only the start of its text.)")
    if status.state == State.AUTH_REQUIRED:
        notes.append("(The delegate needs a login.)")
    message = replace(message, parts=[*said, *(Part(text=note) for note in notes)])
    text = parts.text_of(message.parts) or "The delegate needs more input."
    return Ask(kind="input", text=text, schema=_FORM, original=jsontext.encode(message).decode())
