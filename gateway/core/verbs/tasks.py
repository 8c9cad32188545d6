"""The verbs on tasks. A task that they give may lack its payloads, if those are large, until `whole` adds them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway import traces
from gateway.config.schema import Caller, Limits
from gateway.core.access.quotas import Quotas
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.verbs.ids import check_ids
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.verification import Verification
from gateway.fairness.memory import FREE_BYTES
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.links.link import Delegate
from gateway.model import answers, attachments, clock
from gateway.model.api import Page, TaskRequest
from gateway.model.attachments import File
from gateway.model.checks import Verify
from gateway.model.codes import Code, Refusal, failure
from gateway.model.options import MODE, Options
from gateway.model.parts import essence
from gateway.model.routes import Route
from gateway.model.sessions import Purpose, SessionRecord
from gateway.model.states import TaskState
from gateway.model.tasks import GATEWAY, Origin, Steering, Task
from gateway.model.vocabulary import SEMANTIC_FRAME, TEXT, Contract
from gateway.model.words import title_of
from gateway.model.workspaces import Checkpoint
from gateway.store import nonces
from gateway.store.engine.database import Database, StoreUnavailable, end_of
from gateway.store.nonces import Nonce
from gateway.store.sessions import fence, sessions
from gateway.store.sessions.sessions import Entry, Stale
from gateway.store.tasks import attachments as stored_attachments
from gateway.store.tasks import changes, stop_requests, tasks, writes
from protocol import jsontext
from protocol.ids import new_id

# Says which session a task goes into. It is asked again, with False, if the cached record was out of date.
Enter = Callable[[bool], Awaitable[Entry]]


_SLOW_STORE_SECS, _SECOND_LOOK_SECS = 0.5, 1


class Arrival(Struct, frozen=True, kw_only=True):
    """How a task came. All that differs between doors is here."""

    payload_mode: str | None = None  # as its sender declared it
    reopens: bool = True  # reopen an expired session instead of refusing the task
    repeats_anywhere: bool = False  # it may be sent again in another session, and is still the same task
    objection: Refusal | None = None  # the door's refusal, raised only if the task is not already stored
    nonce: Nonce | None = None  # stored so that no other node accepts a replay of the message
    origin: Origin | None = None
    hops: tuple[str, ...] = ()
    traceparent: str | None = None
    steering: Steering | None = None
    tried_options: Options | None = None
    is_settled: bool = False  # the gateway made it, so it takes no default and its `verify` has been looked at


class Tasks:
    def __init__(
        self,
        gateway_id: str,
        limits: Limits,
        database: Database,
        cluster: Cluster,
        quotas: Quotas,
        delegates: Delegates,
        sessions: Sessions,
        runs: ActiveRuns,
        verification: Verification,
    ) -> None:
        self._verification = verification
        self._gateway_id = gateway_id
        self._limits = limits
        self._database = database
        self._cluster = cluster
        self._quotas = quotas
        self._delegates = delegates
        self._sessions = sessions
        self._runs = runs

    async def submit(self, caller: Caller, request: TaskRequest, arrival: Arrival, enter: Enter | None = None) -> Task:
        """Store a task and start it, or find it if its id is known."""
        check_ids(
            self._limits.id_chars, id=request.id, skill=request.skill, delegate=request.delegate, after=request.after
        )
        task_id, cached, files = request.id or new_id(), True, list[File]()
        if given := request.attachments:
            files = await parse_aside(sum(len(one.data) for one in given), lambda: attachments.unpack(given))
        try:
            if arrival.objection:
                raise arrival.objection
            if request.after is not None:
                await self._check_prerequisite(caller, task_id, request.after)
            while True:
                entry = await (enter(cached) if enter else self._entry(caller, request, arrival.reopens, cached))
                try:
                    return await self._accept(
                        caller, task_id, request, arrival, replace(entry, files=files) if files else entry
                    )
                except Stale:
                    cached = False
                except Refusal as refusal:
                    if not (cached and entry.session.options and refusal.code == Code.INVALID_OPTION):
                        raise
                    cached = False  # they may have been corrected since
        except (Refusal, writes.AlreadyStored, StoreUnavailable) as error:
            # A task that is already stored is returned, even if a new one would be refused.
            is_failing = isinstance(error, StoreUnavailable)
            if (known := await self.find(caller.name, task_id, hurry=is_failing)) is None:
                if not is_failing:
                    await self.check_first_time(arrival.nonce)  # so that no other node accepts what this one refused
                raise
        same_input = await self._has_input(known, request.input)
        same_session = arrival.repeats_anywhere or request.session in (None, known.session)
        if not (same_input and same_session and known.skill == request.skill):
            raise Refusal(Code.TASK_ID_CONFLICT, f"task {task_id!r} exists with another skill, input or session")
        if known.after != request.after:
            raise Refusal(Code.TASK_ID_CONFLICT, f"task {task_id!r} exists with another `after`")
        if known.given != [file.about for file in files] or (known.options or None) != (request.options or None):
            raise Refusal(Code.TASK_ID_CONFLICT, f"task {task_id!r} exists with other attachments or options")
        if request.verify not in (None, known.verify) or request.candidates not in (None, known.candidates):
            raise Refusal(Code.TASK_ID_CONFLICT, f"task {task_id!r} exists with another `verify` or other candidates")
        if (known.steering and known.steering.task) != (arrival.steering and arrival.steering.task):
            raise Refusal(Code.TASK_ID_CONFLICT, f"the id {task_id!r} is that of another task or steer")
        return known

    async def submit_own(
        self, session: SessionRecord, skill: str, input: object, id: str | None, verify: Verify | None = None
    ) -> Task:
        """Work of the gateway's own, in the name of the session's caller."""
        check_ids(self._limits.id_chars, id=id)
        task = Task(
            id=id or new_id(),
            caller=session.caller,
            session=session.id,
            session_incarnation=session.incarnation,
            state=TaskState.QUEUED,
            skill=skill,
            delegate=GATEWAY,
            frame=session.frame,
            context="task",
            in_workspace=True,
            named=True,
            payload_mode=SEMANTIC_FRAME,
            verify=verify,
            input=jsontext.raw(input),
            created_at=clock.now(),
        )
        while True:
            try:
                if self._runs.get(task.caller, task.id):
                    raise writes.AlreadyStored
                return await self._runs.accept(task, self._delegates.itself, Entry(session))
            except Stale:
                found = await self._database.read(sessions.find, session.id)
                if found is None or found.key != session.key:
                    raise fence.not_found(session.id) from None
                session = found
            except writes.AlreadyStored:
                raise Refusal(
                    Code.TASK_ID_CONFLICT, f"task {task.id!r} has just been sent; ask for it by its id"
                ) from None

    async def of_session(self, session: SessionRecord, task_id: str) -> Task:
        if (task := await self.find(session.caller, task_id)) is None or task.session_key != session.key:
            raise Refusal(Code.TASK_NOT_FOUND, f"this session has no task {task_id!r:.300}")
        return task

    async def checkpoint_of(self, session: SessionRecord, task_id: str) -> tuple[Task, Checkpoint]:
        task = await self.of_session(session, task_id)
        if task.steering and task.has_joined:
            task = await self.of_session(session, task.steering.task)
        if task.checkpoint is None:
            cause = "has not run" if task.started_at is None else "has no checkpoint"
            raise Refusal(Code.NOT_FOUND, f"task {task.id} {cause}, so its files are not known")
        return task, task.checkpoint

    async def check_first_time(self, nonce: Nonce | None) -> None:
        if nonce and not await self._database.write(nonces.are_new, nonce):
            raise nonces.replayed()

    async def get(self, caller: Caller, task_id: str, owner: str | None = None) -> Task:
        if (task := await self.find(_whose(caller, owner), task_id)) is None:
            raise tasks.not_found(task_id)
        return task

    async def whole(self, task: Task) -> Task:
        """With its input and its result, as soon as there is room for them."""
        task = await self._with_payloads(task)
        if not (task.verify and task.has_data and (output := task.output)):
            return task
        return replace(task, data=await parse_aside(len(output), partial(answers.data_in, output, task.verify.schema)))

    async def _with_payloads(self, task: Task) -> Task:
        if task.input is not None and not _has_made_files(task):
            return task
        try:
            found = await self._database.read(tasks.whole, task.caller, task.id)
        except StoreUnavailable as error:
            if not task.ended or task.result is not None:
                return task
            # UNAVAILABLE would say that it never started.
            raise Refusal(Code.INTERNAL, f"the task has ended, but its result cannot be read now: {error}") from None
        if found is None or found.created_at != task.created_at:
            raise tasks.not_found(task.id)
        return found

    async def with_result(self, task: Task) -> Task:
        return (
            await self._with_payloads(task) if task.ended and (task.result is None or _has_made_files(task)) else task
        )

    async def attachment(self, caller: Caller, task_id: str, owner: str | None, name: str) -> bytes:
        task = await self.get(caller, task_id, owner)
        read = fence.reading(task.session_key, stored_attachments.content_of)
        if (content := await self._database.read(read, task, name)) is None:
            known = ", ".join(one.name for one in task.attachments) or "none"
            raise Refusal(Code.NOT_FOUND, f"this task has no attachment {name!r:.200}; it has: {known:.1000}")
        return content

    async def wait(self, task: Task, secs: float) -> Task:
        """The task once it has ended, or as it is after `secs`."""
        if task.ended or not secs:
            return task
        deadline, run = (now := asyncio.get_running_loop().time)() + secs, self._runs.holding(task)
        if run and (not await run.finished.wait(secs) or run.task.ended):
            return _within_room(replace(run.task, input=task.input))
        has_ended = partial(self._database.read, tasks.has_ended, task)
        await self._cluster.wait_for_others(end_of(task.session, task.id), has_ended, deadline - now())
        with suppress(StoreUnavailable):  # the task is stored, so this must not become a refusal
            task = await self.find(task.caller, task.id) or task
        return task

    async def cancel(self, caller: Caller, task_id: str, owner: str | None = None) -> Task:
        """It is still unfinished afterwards only if its node is away; the cancel is then stored for whoever is next."""
        run = self._runs.get(_whose(caller, owner), task_id)
        is_held = run and run.decided.is_set and not (run.refusal or run.task.ended)
        task = run.task if run and is_held else await self.get(caller, task_id, owner)
        if task.ended:
            return task
        reason = failure(Code.CANCELLED, f"cancelled by {caller.name}")
        storing = asyncio.ensure_future(self._database.write(stop_requests.cancel, task, reason, caller.name))
        if run := self._runs.holding(task):
            run.cancel(reason)  # the work stops, whatever the store does
        if not (await asyncio.wait([storing], timeout=_SLOW_STORE_SECS))[0] or storing.exception():
            self._runs.cancel_descendants(task, stop_requests.PARENT_CANCELLED)
        try:
            await storing
        except StoreUnavailable as error:
            done = "its work was told to stop, but " if run else ""
            raise Refusal(Code.UNAVAILABLE, f"{done}the cancel could not be stored ({error}); send it again") from None
        if run := self._runs.holding(task):
            await self._runs.cancel([run], reason)
        else:
            task = await self.wait(task, self._runs.stopping_secs)
        return task if task.ended else await self.get(caller, task_id, owner)

    async def rate(self, caller: Caller, task_id: str, owner: str | None, score: float) -> Task:
        task = await self.get(caller, task_id, owner)
        if task.winner:
            await self.rate(caller, task.winner, owner, score)
            await self._database.write(tasks.rate, task, score)
            return replace(task, feedback=score)
        if task.is_own or not (task.ended and any(attempt.sent for attempt in task.attempts)):
            raise Refusal(Code.TASK_NOT_ENDED, "feedback is for a task that a delegate has run, and that has ended")
        self._delegates.router.rate(
            task.delegate, task.skill, score, await self._database.write(tasks.rate, task, score)
        )
        await self._delegates.router.save(self._database)
        return replace(task, feedback=score)

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Task]:
        return await self._database.read(tasks.page, caller.narrow(filters), cursor, limit)

    async def by_last_change(self, caller: Caller, wanted: changes.Wanted) -> changes.Found:
        """Its own, also for an operator."""
        return await self._database.read(changes.page, caller.name, wanted)

    async def _check_prerequisite(self, caller: Caller, task_id: str, after: str) -> None:
        """It must be stored already, so tasks can never wait for each other in a circle."""
        if after == task_id:
            raise Refusal(Code.INVALID_MESSAGE, "after: a task cannot follow itself")
        if await self.find(caller.name, after) is None:
            raise Refusal(Code.TASK_NOT_FOUND, f"after: there is no task {after!r} for this caller")

    async def _entry(self, caller: Caller, request: TaskRequest, reopen: bool, cached: bool) -> Entry:
        if request.session is None:
            return Entry(self._sessions.draft(caller), new=True)
        return Entry(await self._sessions.owned(caller, request.session, cached=cached), reopen=reopen)

    async def _accept(self, caller: Caller, task_id: str, request: TaskRequest, arrival: Arrival, entry: Entry) -> Task:
        origin, hops = arrival.origin, arrival.hops
        if not caller.may_use(request.skill):
            raise Refusal(Code.FORBIDDEN, f"caller {caller.name} may not use the skill {request.skill!r}")
        frame = entry.frame
        session = replace(entry.session, own_context=True) if frame else entry.session
        if self._gateway_id in hops:
            raise Refusal(
                Code.LOOP_DETECTED, f"the task has come round to this gateway again: {' > '.join(hops):.1000}"
            )
        if len(hops) + (origin.depth if origin else 0) > (depth := self._limits.delegation_depth):
            raise Refusal(Code.LOOP_DETECTED, f"tasks may be delegated {depth} deep (limits.delegation_depth)")

        verify, candidates = request.verify, request.candidates
        if not arrival.is_settled:
            candidates = self._verification.candidates_for(request, session)
            verify = await self._verification.verify_for(request, session)
        runs_checks = session.project and verify and verify.may_run_commands

        def objection(delegate: Delegate) -> Refusal | None:
            if runs_checks and not delegate.traits.uses_workspace:
                problem = f"delegate {delegate.name} cannot see the worktree, so checks would not judge its work"
                return Refusal(Code.NO_WORKSPACE, f"{problem}; choose an agent, or verify only a schema")
            # Once an agent has taken the session's options, only its mode still rules a delegate out.
            kept = {
                key: value for key, value in session.options.items() if key == MODE or not session.has_tried_options
            }
            return delegate.objection(request.skill, kept | (request.options or {}), bool(entry.files))

        is_choosy = entry.files or request.options or session.options or runs_checks
        route: Route | None
        for name in candidates.delegates if candidates else [request.delegate]:
            delegate, route = await self._delegates.choose(
                request.skill, name, session, hops, objection if is_choosy else None
            )
        if candidates:
            delegate, route = self._delegates.itself, None
        if session.title is None and session.purpose is Purpose.CONVERSATION:
            entry = replace(entry, title=title_of(request.input))
        task = Task(
            id=task_id,
            caller=caller.name,
            session=session.id,
            session_incarnation=session.incarnation,
            state=TaskState.QUEUED,
            skill=request.skill,
            delegate=delegate.name,
            frame=frame.frame if frame and not frame.summary_task else session.frame,
            context=session.context_with(delegate.context),
            in_workspace=session.workspace is not None,
            origin=origin,
            after=request.after,
            route=route,
            named=request.delegate is not None or candidates is not None,
            hops=hops,
            traceparent=traces.read_parent(arrival.traceparent),
            payload_mode=arrival.payload_mode or (TEXT if jsontext.is_string(request.input) else SEMANTIC_FRAME),
            contract=request.contract and _complete(request.contract),
            options=request.options or None,
            tried_options=arrival.tried_options,
            on_question=request.on_question or "ask",
            steering=arrival.steering,
            verify=verify,
            candidates=candidates,
            attachments=tuple([file.about for file in entry.files]),
            input=request.input,
            created_at=clock.now(),
        )
        while twin := self._runs.get(caller.name, task_id):
            await twin.decided.wait()
            if not twin.refusal:
                raise writes.AlreadyStored
        if is_counted := not task.is_candidate:  # its parent was
            self._quotas.admit(caller)
        try:
            task = await self._runs.accept(
                task, delegate, replace(entry, nonce=arrival.nonce) if arrival.nonce else entry
            )
        except Exception:
            if is_counted:
                self._quotas.refund(caller)
            raise
        return replace(task, input=request.input) if len(request.input) <= FREE_BYTES else task

    async def _has_input(self, known: Task, given: Raw) -> bool:
        try:
            stored = known.input or await self._database.read(tasks.input_of, known)
        except StoreUnavailable as error:  # UNAVAILABLE would say that it never started
            raise Refusal(Code.INTERNAL, f"the task is stored, but cannot be read now: {error}") from None
        is_same = await parse_aside(len(stored) + len(given), lambda: jsontext.same(essence(stored), essence(given)))
        if room := current.get().room:
            room.release()
        return is_same

    async def find(self, caller: str, task_id: str, *, hurry: bool = False) -> Task | None:
        """`hurry` is for a store that has used up one deadline already."""
        if run := self._runs.get(caller, task_id):
            await run.decided.wait()
        try:
            async with asyncio.timeout(_SECOND_LOOK_SECS if hurry else None):
                return await self._database.read(tasks.find, caller, task_id, FREE_BYTES)
        except (StoreUnavailable, TimeoutError) as error:
            if run and not run.refusal:  # UNAVAILABLE would say that it never started
                return _within_room(replace(run.task, input=run.small_input))
            raise StoreUnavailable(str(error) or self._database.problem or "it did not answer in time") from None


def _has_made_files(task: Task) -> bool:
    return bool(task.attachments) and task.attachments[-1].direction == "output"


def _whose(caller: Caller, owner: str | None) -> str:
    return caller.narrow({"caller": caller.name if owner is None else owner})["caller"]


def _within_room(task: Task) -> Task:
    """A result that has no room is let go, and read again when there is some."""
    room, result = current.get().room, task.result
    if room is None or not isinstance(result, Raw) or room.try_take(len(result)):
        return task
    return tasks.without_payloads(task)


def _complete(contract: Contract) -> Contract:
    """Fill in `contract_id` and `created_at`, which LDP peers require."""
    return replace(
        contract, contract_id=contract.contract_id or new_id(), created_at=contract.created_at or clock.now()
    )
