"""Tasks on one upstream LDP session: submit, poll and cancel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from uuid import NAMESPACE_OID, uuid5

from msgspec import UNSET, Raw, Struct, field
from msgspec.structs import replace

from gateway.backoff import backoff_secs
from gateway.config.schema import Limits
from gateway.fairness.memory import Room, Stage
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.links.http_transport import HttpFault, HttpRefusal
from gateway.links.ldp import extras
from gateway.links.ldp.progress import Progress
from gateway.links.ldp.transport import Message, Transport
from gateway.links.link import Job, Link, LinkChanged, MaybeSent, NotSent, Outcome
from gateway.model.codes import NEVER_STARTED, Code, failure
from gateway.model.delegates import STEERING
from gateway.model.events import Kind
from gateway.model.history import with_context
from gateway.model.parts import flat
from gateway.model.questions import Answer
from gateway.model.sessions import Conversation
from gateway.model.tasks import Handle, Task
from gateway.model.usage import Usage
from protocol import jsontext, ldp
from protocol.ldp import extension
from protocol.ldp.negotiation import convert, lower_mode

_FORGOTTEN = (Code.SESSION_NOT_FOUND, Code.SESSION_EXPIRED)
_FIRST_POLL_SECS, _LAST_POLL_SECS = 0.02, 2.0
_LONG_POLL_SECS = _STEER_SECS = 20
_NO_NEWS = (Kind.TASK_ACCEPTED, Kind.TASK_STARTED)  # every task has them, and they would cost it a poll
_MAY_GO_ON = "the delegate may still be running it"

Request = ldp.TaskUpdate | ldp.TaskCancel
Reply = ldp.TaskResult | ldp.TaskFailed | ldp.TaskUpdate


class Peer(Struct):
    """What all sessions with one delegate share."""

    id: str
    transport: Transport
    limits: Limits
    streaming: set[str] = field(default_factory=set)  # the skills for which its card claims it
    takes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_gateway: bool = False
    serves_stream: bool = True  # until it turns out not to


class LdpSession(Link):
    """One upstream LDP session, which many tasks can use at once."""

    def __init__(
        self,
        caller: str,
        conversation: Conversation,
        remembers: bool,
        peer: Peer,
        on_release: Callable[["LdpSession"], None],
    ) -> None:
        super().__init__(caller, conversation, remembers)
        self.detached = False
        self._peer = peer
        self._limits = peer.limits
        self._on_release = on_release

    @property
    def _transport(self) -> Transport:
        return self._peer.transport

    def release(self) -> None:
        self._on_release(self)

    def payload_mode_for(self, task: Task) -> str:
        return lower_mode(task.payload_mode, self.conversation.payload_mode)

    def detach(self) -> None:
        self.detached = True

    async def send(self, job: Job) -> Outcome:
        progress = Progress(job.reporter, self._limits.output_bytes, partial(self._forward, job))
        try:
            return await self._see_through(job, progress)
        finally:
            progress.close()

    async def _see_through(self, job: Job, progress: Progress) -> Outcome:
        task, is_gateway = job.task, self._peer.is_gateway
        try:
            # A stream has no digest to sign, so under whole-message signatures we poll.
            streams = (
                self._peer.serves_stream and task.skill in self._peer.streaming and not self._transport.signs_whole
            )
            if outcome := await self._stream(job, progress) if streams else None:
                return outcome
            reply = await self._send(await self._submission(job), job, 0 if is_gateway else None)
            self._check_taken(reply, job)
        except NotSent as refusal:
            raise self._mend(refusal, job) from None
        if isinstance(reply, ldp.TaskUpdate):
            await self._acknowledge(job)
            await progress.note(reply, polled=True)
            del reply
            return await self._follow(job, progress, _LONG_POLL_SECS if is_gateway else 0)
        return self._outcome(reply, job)

    async def _submission(self, job: Job) -> Message:
        given, hops = await job.reporter.input(), [*job.task.hops, self._transport.sender]
        added = await extras.to_send(job, self._peer.takes.get(job.task.skill, ()))
        submit = ldp.TaskSubmit(
            job.upstream_task,
            job.task.skill,
            await parse_aside(len(given), lambda: _payload(given, job)),
            jsontext.raw(job.contract) if job.contract else jsontext.NULL,
            extension.pack(hops=hops, **added) if self._peer.is_gateway else UNSET,
        )
        session = self.conversation.upstream_id
        return self._transport.seal(submit, self._peer.id, session, job.payload_mode, job.reporter.input_sent)

    async def _stream(self, job: Job, progress: Progress) -> Outcome | None:
        """None if the delegate has no /ldp/stream. If the stream breaks once the task is taken, polling takes over."""
        acknowledged = False
        replies = self._transport.stream(await self._submission(job), _traced(job), job.reporter.result_room)
        try:
            async with aclosing(replies):
                async for body in replies:
                    reply = self._about(job, body)
                    if not acknowledged:
                        self._check_taken(reply, job)
                    if not isinstance(reply, ldp.TaskUpdate):
                        return self._outcome(reply, job)
                    if not acknowledged:
                        await self._acknowledge(job)
                        acknowledged = True
                    await progress.note(reply, polled=False)
                    del body, reply  # which may be large, while the next is long in coming
        except HttpRefusal as refusal:
            if refusal.status not in (404, 405) or refusal.error.code in _FORGOTTEN:
                raise
            self._peer.serves_stream = False
            return None
        except HttpFault:
            if not acknowledged:
                raise
        if not acknowledged:
            raise MaybeSent(failure(Code.INTERRUPTED, "the delegate's stream ended empty; it may have done the work"))
        return await self._follow(job, progress)

    async def _acknowledge(self, job: Job) -> None:
        """With the conversation as it is now that it has had its briefing, which a rejoined session would not know."""
        await job.reporter.acknowledge(Handle(self.conversation.upstream_id.encode()), self.to_store(briefed=True))

    def _check_taken(self, first: Reply, job: Job) -> None:
        if (
            isinstance(first, ldp.TaskFailed)
            and (error := ldp.read_error(first.error)).code in self._transport.never_started
        ):
            raise NotSent(error, 0, self._place_of(first, job))
        self.took(job.heard)

    async def _follow(self, job: Job, progress: Progress, wait_secs: int = 0) -> Outcome:
        """Poll. Another gateway holds each poll until it has new events, and sends them with its answer.

        `wait_secs` is for the first poll, which must not wait if the task's open questions are not known.
        """
        polls = 0
        while True:
            polls += 1
            job.reporter.result_room.release()
            after = progress.after
            cursor = extension.pack(after=after, skip=_NO_NEWS) if self._peer.is_gateway or after else UNSET
            reply = await self._insist(ldp.TaskUpdate(job.upstream_task, None, "status_query", cursor), job, wait_secs)
            if not isinstance(reply, ldp.TaskUpdate):
                return self._outcome(reply, job)
            await progress.note(reply, polled=True)
            del reply
            if progress.after == after and (wait_secs or not self._peer.is_gateway):
                pause = backoff_secs(polls, _FIRST_POLL_SECS, _LAST_POLL_SECS, factor=1.3)
                await asyncio.sleep(_FIRST_POLL_SECS * 10 if self._peer.is_gateway else pause)
            wait_secs = _LONG_POLL_SECS

    @property
    def takes_steering(self) -> bool:
        return any(STEERING in takes for takes in self._peer.takes.values())

    async def steer(self, job: Job, id: str, input: Raw) -> bool:
        steer = {"id": str(uuid5(NAMESPACE_OID, f"{job.upstream_task}/{id}")), "input": input}
        update = ldp.TaskUpdate(job.upstream_task, None, "steer", extension.pack(steer=steer))
        with current.get().share.room(Stage.RESULT) as room:
            try:
                async with asyncio.timeout(_STEER_SECS):
                    reply = await self._ask(update, job, 0, room)
            except NotSent:
                return False
            except (HttpFault, TimeoutError) as fault:
                cause = str(fault) or "the delegate did not answer"
                raise MaybeSent(failure(Code.INTERRUPTED, f"it may or may not have joined the turn: {cause}")) from None
        return isinstance(reply, ldp.TaskUpdate) and extension.unpack(reply.gateway).get("delivery") == "joined"

    async def _forward(self, job: Job, question: str, answer: Answer) -> None:
        """Pass an answer to the upstream gateway. Retrying is safe, as it ignores a repeated or late one."""
        update = ldp.TaskUpdate(job.upstream_task, None, "answer", extension.pack(question=question, answer=answer))
        # The poll beside it meets the same fault, and ends the task.
        with suppress(MaybeSent), current.get().share.room(Stage.RESULT) as room:
            await self._insist(update, job, 0, room)

    async def abort(self, job: Job, reason: ldp.LdpError) -> Outcome:
        job.reporter.result_room.never_waits = True  # a result that it has just finished must not be missed for that
        place = None
        with suppress(NotSent, MaybeSent, TimeoutError):
            async with asyncio.timeout(self._limits.cancel_secs):
                reply = await self._ask(ldp.TaskCancel(job.upstream_task), job)
            if isinstance(reply, ldp.TaskResult):
                return self._outcome(reply, job)
            if isinstance(reply, ldp.TaskFailed):
                reason = replace(reason, partial_output=ldp.read_error(reply.error).partial_output)
                place = self._place_of(reply, job)
                if self._peer.is_gateway and _has_stopped(reply):
                    return Outcome(error=reason, provenance=place, usage=_usage_in(place), stopped=True)
        # Neither reference delegate stops its work, whatever it answers.
        reason = replace(reason, message=f"{reason.message}; {_MAY_GO_ON}")
        return Outcome(error=reason, provenance=place, usage=_usage_in(place), stopped=False)

    async def close(self) -> None:
        with suppress(NotSent, MaybeSent, TimeoutError):
            async with asyncio.timeout(self._limits.cancel_secs):
                await self._transport.exchange(ldp.SessionClose("done"), self._peer.id, self.conversation.upstream_id)

    async def _ask(self, body: Request, job: Job, wait_secs: int | None = None, room: Room | None = None) -> Reply:
        message = self._transport.seal(body, self._peer.id, self.conversation.upstream_id, job.payload_mode)
        return await self._send(message, job, wait_secs, room)

    async def _send(self, message: Message, job: Job, wait_secs: int | None, room: Room | None = None) -> Reply:
        headers = _traced(job) if wait_secs is None else _traced(job) | {"Prefer": f"wait={wait_secs}"}
        return self._about(job, await self._transport.send(message, headers, room or job.reporter.result_room))

    def _about(self, job: Job, reply: ldp.Body) -> Reply:
        if not isinstance(reply, Reply):
            raise self._transport.bad_reply(f"{reply.type} does not answer a message about a task")
        if reply.task_id != job.upstream_task:
            raise self._transport.bad_reply("it is about another task")
        return reply

    async def _insist(self, update: ldp.TaskUpdate, job: Job, wait_secs: int, room: Room | None = None) -> Reply:
        """Polling is harmless, so it outlasts a delegate's restart."""
        clock = asyncio.get_running_loop().time
        began, failures = clock(), 0
        while True:
            try:
                async with asyncio.timeout(_LONG_POLL_SECS + self._limits.connect_secs):
                    return await self._ask(update, job, wait_secs, room)
            except (NotSent, HttpFault, TimeoutError) as fault:
                if clock() - began >= self._patience(fault):
                    cause = str(fault) or "the delegate does not answer"
                    raise MaybeSent(
                        failure(Code.INTERRUPTED, f"the delegate took the task, but now: {cause}")
                    ) from None
            failures += 1
            await asyncio.sleep(backoff_secs(failures, 2 * _FIRST_POLL_SECS, _LAST_POLL_SECS))

    def _patience(self, fault: Exception) -> float:
        if isinstance(fault, NotSent) and fault.retry_after is None:
            return 0
        if isinstance(fault, HttpFault) and fault.status == 500:
            return 0 if "unknown task" in str(fault).lower() else self._limits.retry_secs  # Rust's "not found"
        return 0 if isinstance(fault, NotSent) and fault.error.code in _FORGOTTEN else self._limits.stall_secs

    def _mend(self, refusal: NotSent, job: Job) -> NotSent:
        """Learn from a refused submit."""
        code = refusal.error.code
        bare_not_found = isinstance(refusal, HttpRefusal) and refusal.status in (404, 410)
        if code in _FORGOTTEN or (bare_not_found and code == Code.DELEGATE_FAILED):
            self.forgotten = True
            fresh = any(attempt.error and attempt.error.code == code for attempt in job.task.attempts)
            return NotSent(refusal.error) if fresh else LinkChanged(refusal.error)
        if code == Code.PAYLOAD_MODE_FAILED:
            if not (lower := ldp.fallback_chain(job.payload_mode)):
                return NotSent(refusal.error)
            self.conversation = replace(self.conversation, payload_mode=lower[0])
            return LinkChanged(refusal.error)
        return refusal

    def _outcome(self, reply: ldp.TaskResult | ldp.TaskFailed, job: Job) -> Outcome:
        if isinstance(reply, ldp.TaskFailed):
            # The work has started, so our caller must not be told that it is safe to send again.
            error, place = replace(ldp.read_error(reply.error), retryable=False), self._place_of(reply, job)
            if error.code in NEVER_STARTED and self._peer.is_gateway:  # a gateway uses these only before work
                raise NotSent(replace(error, retryable=True), 0, place)
            if error.code in NEVER_STARTED:
                error = replace(error, code=Code.DELEGATE_FAILED.value, message=f"{error.code}: {error.message}")
            if self._peer.is_gateway and isinstance(error.partial_output, Raw):
                error = replace(error, partial_output=extras.take_attachments(error.partial_output, job))
            return Outcome(error=error, provenance=place, usage=_usage_in(place))
        provenance = self._provenance(reply.provenance, job)
        output = extras.take_attachments(reply.output, job) if self._peer.is_gateway else reply.output
        return Outcome(output=output, provenance=provenance, usage=_usage_in(provenance))

    def _place_of(self, failed: ldp.TaskFailed, job: Job) -> ldp.Provenance | None:
        """LDP gives a failure no provenance, so our gateways add it."""
        if not (self._peer.is_gateway and failed.gateway and extension.unpack(failed.gateway).get("provenance")):
            return None
        return self._provenance(jsontext.fields(failed.gateway)["provenance"], job)

    def _provenance(self, told: Raw, job: Job) -> ldp.Provenance:
        provenance = ldp.read_provenance(told, job.payload_mode)
        provenance.produced_by = provenance.produced_by or self._peer.id
        return provenance


class RejoinedSession(LdpSession):
    def __init__(
        self, caller: str, conversation: Conversation, peer: Peer, meet: Callable[[], Awaitable[None]]
    ) -> None:
        """`meet` gets the delegate's card if that is missing, as it says how to read a reply."""
        super().__init__(caller, conversation, False, peer, lambda _: None)
        self._meet = meet

    async def _ask(self, body: Request, job: Job, wait_secs: int | None = None, room: Room | None = None) -> Reply:
        await self._meet()
        return await super()._ask(body, job, wait_secs, room)

    async def _see_through(self, job: Job, progress: Progress) -> Outcome:
        job.reporter.input_sent()
        return await self._follow(job, progress)


def _usage_in(provenance: ldp.Provenance | None) -> Usage | None:
    return (provenance and Usage(total_tokens=provenance.tokens_used, cost_usd=provenance.cost_usd)) or None


def _has_stopped(reply: ldp.TaskFailed) -> bool:
    """What another gateway says of the work behind it. Release 0.1.0 says it only in words."""
    if isinstance(stopped := extension.unpack(reply.gateway).get("stopped"), bool):
        return stopped
    return _MAY_GO_ON not in ldp.read_error(reply.error).message


def _payload(given: Raw, job: Job) -> Raw:
    payload = convert(flat(given), job.task.payload_mode, job.payload_mode)
    return with_context(payload, job.briefing) if job.briefing else payload


def _traced(job: Job) -> dict[str, str]:
    return {"traceparent": job.traceparent} if job.traceparent else {}
