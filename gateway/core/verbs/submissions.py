"""Taking a task in: it is checked, given a delegate and stored, or known by its id to be a repeat."""

from collections.abc import Awaitable, Callable

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway import traces
from gateway.config.schema import Caller, Limits
from gateway.core.access.quotas import Quotas
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.verbs.ids import check_ids
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.tasks import Tasks
from gateway.core.verbs.verification import Verification
from gateway.fairness.memory import FREE_BYTES
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.links.link import Delegate
from gateway.model import attachments, clock
from gateway.model.api import TaskRequest
from gateway.model.attachments import File
from gateway.model.checks import Verify
from gateway.model.codes import Code, Refusal
from gateway.model.options import MODE, Options
from gateway.model.parts import essence
from gateway.model.routes import Route
from gateway.model.sessions import Purpose, SessionRecord
from gateway.model.states import TaskState
from gateway.model.tasks import GATEWAY, Origin, Steering, Task
from gateway.model.vocabulary import SEMANTIC_FRAME, TEXT, Contract
from gateway.model.words import title_of
from gateway.store import nonces
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.nonces import Nonce
from gateway.store.sessions import fence, sessions
from gateway.store.sessions.sessions import Entry, Stale
from gateway.store.tasks import tasks, writes
from protocol import jsontext
from protocol.ids import new_id

# Says which session a task goes into. It is asked again, with False, if the cached record was out of date.
Enter = Callable[[bool], Awaitable[Entry]]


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


class Submissions:
    def __init__(
        self,
        gateway_id: str,
        limits: Limits,
        database: Database,
        quotas: Quotas,
        delegates: Delegates,
        sessions: Sessions,
        runs: ActiveRuns,
        verification: Verification,
        tasks: Tasks,
    ) -> None:
        self._verification = verification
        self._gateway_id = gateway_id
        self._limits = limits
        self._database = database
        self._quotas = quotas
        self._delegates = delegates
        self._sessions = sessions
        self._runs = runs
        self._tasks = tasks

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
            if (known := await self._tasks.find(caller.name, task_id, hurry=is_failing)) is None:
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

    async def check_first_time(self, nonce: Nonce | None) -> None:
        if nonce and not await self._database.write(nonces.are_new, nonce):
            raise nonces.replayed()

    async def _check_prerequisite(self, caller: Caller, task_id: str, after: str) -> None:
        """It must be stored already, so tasks can never wait for each other in a circle."""
        if after == task_id:
            raise Refusal(Code.INVALID_MESSAGE, "after: a task cannot follow itself")
        if await self._tasks.find(caller.name, after) is None:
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


def _complete(contract: Contract) -> Contract:
    """Fill in `contract_id` and `created_at`, which LDP peers require."""
    return replace(
        contract, contract_id=contract.contract_id or new_id(), created_at=contract.created_at or clock.now()
    )
