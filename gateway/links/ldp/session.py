"""Tasks on one upstream LDP session: submit, poll and cancel."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gateway.config.schema import Limits
from gateway.links.ldp.transport import HttpFault, HttpRefusal, Transport
from gateway.links.link import Job, Link, LinkChanged, MaybeSent, NotSent, Outcome
from gateway.model.codes import NEVER_STARTED, Code, failure
from gateway.model.events import Kind
from gateway.model.sessions import Conversation
from gateway.model.usage import Usage
from protocol import jsontext, ldp
from protocol.ldp.negotiation import convert

_FORGOTTEN = (Code.SESSION_NOT_FOUND, Code.SESSION_EXPIRED)
_FIRST_POLL_SECS, _LAST_POLL_SECS = 0.02, 2.0
_LONG_POLL_SECS = 20


class LdpSession(Link):
    """Many tasks share it at once."""

    def __init__(
        self,
        caller: str,
        conversation: Conversation,
        peer: str,
        transport: Transport,
        limits: Limits,
        on_release: Callable[["LdpSession"], None],
    ) -> None:
        super().__init__(caller, conversation)
        self.forgotten = False  # by the delegate
        self.left_running = False  # a task on it will be polled again after a restart
        self.unreachable: str | None = None
        self._peer = peer
        self._transport = transport
        self._limits = limits
        self._on_release = on_release

    def release(self) -> None:
        self._on_release(self)

    async def send(self, job: Job) -> Outcome:
        task = job.task
        payload = convert(task.input, task.payload_mode, job.payload_mode)
        contract = jsontext.raw(task.contract) if task.contract else jsontext.NULL
        try:
            reply = await self._ask(ldp.TaskSubmit(job.upstream_task, task.skill, payload, contract), job)
            if isinstance(reply, ldp.TaskFailed):
                error = ldp.read_error(reply.error)
                if error.code in self._transport.never_started:
                    raise NotSent(error, 0)
        except NotSent as refusal:
            raise self._mend(refusal, job) from None
        self.lost = None
        if isinstance(reply, ldp.TaskUpdate):
            await job.journal.acknowledge()
            return await self.follow(job, reply)
        return self._outcome(reply, job)

    async def follow(self, job: Job, update: ldp.TaskUpdate | None = None) -> Outcome:
        pause, reported = _FIRST_POLL_SECS, None
        try:
            while True:
                if update and update != reported:
                    job.journal.emit(Kind.PROGRESS, {"progress": update.progress, "message": update.message})
                    reported = update
                await asyncio.sleep(pause)
                pause = min(pause * 1.3, _LAST_POLL_SECS)
                if not isinstance(reply := await self._poll(job), ldp.TaskUpdate):
                    return self._outcome(reply, job)
                update = reply
        except asyncio.CancelledError:
            self.left_running = True
            raise

    async def abort(self, job: Job, reason: ldp.LdpError) -> Outcome:
        with suppress(NotSent, MaybeSent, TimeoutError):
            async with asyncio.timeout(self._limits.cancel_secs):
                reply = await self._ask(ldp.TaskCancel(job.upstream_task), job)
            if isinstance(reply, ldp.TaskResult):
                return self._outcome(reply, job)
            if isinstance(reply, ldp.TaskFailed):
                reason = replace(reason, partial_output=ldp.read_error(reply.error).partial_output)
        # Neither reference delegate stops its work, whatever it answers.
        return Outcome(error=replace(reason, message=f"{reason.message}; the delegate may still be running it"))

    async def close(self) -> None:
        with suppress(NotSent, MaybeSent, TimeoutError):
            async with asyncio.timeout(self._limits.cancel_secs):
                await self._transport.exchange(ldp.SessionClose("done"), self._peer, self.conversation.upstream_id)

    async def _ask(
        self, body: ldp.TaskSubmit | ldp.TaskUpdate | ldp.TaskCancel, job: Job, wait_secs: int = 0
    ) -> ldp.TaskResult | ldp.TaskFailed | ldp.TaskUpdate:
        headers = {"Prefer": f"wait={wait_secs}"} if wait_secs else None
        session = self.conversation.upstream_id
        reply = await self._transport.exchange(body, self._peer, session, job.payload_mode, headers)
        if not isinstance(reply, ldp.TaskResult | ldp.TaskFailed | ldp.TaskUpdate):
            raise self._transport.bad_reply(f"{reply.type} does not answer {body.type}")
        if reply.task_id != body.task_id:
            raise self._transport.bad_reply("it is about another task")
        return reply

    async def _poll(self, job: Job) -> ldp.TaskResult | ldp.TaskFailed | ldp.TaskUpdate:
        """Polling is harmless, so it outlasts a delegate's restart."""
        clock, pause = asyncio.get_running_loop().time, _FIRST_POLL_SECS
        began = clock()
        while True:
            try:
                async with asyncio.timeout(_LONG_POLL_SECS + self._limits.connect_secs):
                    return await self._ask(
                        ldp.TaskUpdate(job.upstream_task, None, "status_query"), job, _LONG_POLL_SECS
                    )
            except (NotSent, HttpFault, TimeoutError) as fault:
                if clock() - began >= self._patience(fault):
                    cause = str(fault) or "the delegate does not answer"
                    raise MaybeSent(
                        failure(Code.INTERRUPTED, f"the delegate took the task, but now: {cause}")
                    ) from None
            await asyncio.sleep(pause := min(pause * 2, _LAST_POLL_SECS))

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
        if code == Code.UNAVAILABLE:
            self.unreachable = refusal.error.message
        return refusal

    def _outcome(self, reply: ldp.TaskResult | ldp.TaskFailed, job: Job) -> Outcome:
        if isinstance(reply, ldp.TaskFailed):
            # The work has started, so our caller must not be told that it is safe to send again.
            error = replace(ldp.read_error(reply.error), retryable=False)
            if error.code in NEVER_STARTED:
                error = replace(error, code=Code.DELEGATE_FAILED.value, message=f"{error.code}: {error.message}")
            return Outcome(error=error)
        provenance = ldp.read_provenance(reply.provenance, job.payload_mode)
        provenance.produced_by = provenance.produced_by or self._peer
        usage = Usage(total_tokens=provenance.tokens_used, cost_usd=provenance.cost_usd)
        return Outcome(output=reply.output, provenance=provenance, usage=usage or None)


class RejoinedSession(LdpSession):
    async def send(self, job: Job) -> Outcome:
        return await self.follow(job)
