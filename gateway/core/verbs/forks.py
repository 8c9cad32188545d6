"""Starting a fresh context: in a new session, or within the same one."""

from msgspec.structs import replace

from gateway.config.schema import Caller, Limits
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.dispatch.delegates import Delegates
from gateway.core.verbs.ids import check_ids
from gateway.core.verbs.sessions import Sessions, check_description
from gateway.core.verbs.settling import Settling
from gateway.core.verbs.submissions import Arrival, Submissions
from gateway.core.verbs.tasks import Tasks
from gateway.core.workspaces.workspaces import Source, Workspaces
from gateway.model.api import ContinueRequest, ForkRequest, TaskRequest
from gateway.model.codes import Code, Refusal
from gateway.model.history import transcript
from gateway.model.sessions import Frame, Parent, Said, Session, SessionRecord
from gateway.model.tasks import Origin, Task
from gateway.model.workspaces import Snapshot
from gateway.store.engine.database import Database
from gateway.store.sessions import fence, history, sessions
from protocol import jsontext
from protocol.ids import new_id

_SUMMARISE = (
    "Summarise the conversation above for someone who will carry on its work without having seen it. Keep its goals, "
    "decisions, names, paths and open questions. Use no tools, do none of its work, and reply with the summary alone."
)


class Forks:
    def __init__(
        self,
        limits: Limits,
        database: Database,
        remote_calls: RemoteCalls,
        workspaces: Workspaces,
        delegates: Delegates,
        sessions: Sessions,
        tasks: Tasks,
        submissions: Submissions,
        settling: Settling,
    ) -> None:
        self._settling = settling
        self._limits = limits
        self._database = database
        self._workspaces = workspaces
        self._delegates = delegates
        self._sessions = sessions
        self._tasks = tasks
        self._submissions = submissions
        self._fork_on = remote_calls.portable("fork", self._fork)

    async def fork(self, caller: Caller, parent_id: str, request: ForkRequest) -> Session:
        check_ids(self._limits.id_chars, id=request.id)
        parent = await self._sessions.visible(caller, parent_id)
        check_description(request.title or None, parent.labels)
        self._delegates.check_exists(request.delegate)
        self._workspaces.projects.check_session(caller, parent)
        last = parent.last_workspace if request.at else None  # whose repository has the checkpoint
        host = last.node if last else self._sessions.host_for(parent, request.delegate)
        return await self._fork_on(host, caller, parent.id, request)

    async def _fork(self, caller: Caller, parent_id: str, request: ForkRequest) -> Session:
        record = await self._sessions.visible(caller, parent_id)
        key = record.key
        at, snapshot = await self._point(record, request.at) if request.at is not None else (None, None)
        child, seed = await self._draft(caller, record, request, at)

        async def store(ready: SessionRecord) -> bool:
            if request.mode == "summary" and seed:
                await self._summarise(caller, ready, seed, (await self._sessions.view(key)).skill)
                return True
            return await self._database.write(sessions.create, ready, Frame(0, seed))

        # A merge must not remove its files while they are copied.
        async with self._settling.held(caller, key.id) as record:
            if record.key != key:
                raise fence.not_found(key.id)
            source = Source(record.last_workspace, snapshot) if snapshot and record.last_workspace else None
            if record.workspace and not source:
                source = Source((await self._sessions.restored(record))[0])
            elif not (source or record.merged_commit) and record.former and record.former.pushes:
                source = Source(record.former, is_gone=True)
            return await self._sessions.open(child, source, store)

    async def for_candidate(self, caller: Caller, parent: Task, id: str, delegate: str) -> None:
        """The parent holds its session's lane, so no merge can remove the files meanwhile."""
        record = await self._sessions.owned(caller, parent.session)
        child, seed = await self._draft(caller, record, ForkRequest("full", id, delegate), parent)
        child = replace(child, has_tried_options=False)
        before = parent.checkpoint.before if parent.checkpoint else None
        frame = Frame(0, seed) if seed and record.is_one_conversation else None
        source = Source(record.workspace, before) if record.workspace else None
        await self._sessions.open(child, source, lambda ready: self._database.write(sessions.create, ready, frame))

    async def _draft(
        self, caller: Caller, record: SessionRecord, request: ForkRequest, at: Task | None
    ) -> tuple[SessionRecord, list[Said]]:
        """The fork, and its seed."""
        told, head = await self._database.read(
            fence.reading(record.key, history.for_fork), record.id, at, self._limits.context_bytes
        )
        child = self._sessions.draft(
            caller,
            request.id,
            parent=Parent(record.id, head, request.mode, at.id if at else None),
            project=record.project,
            base=record.base,
            cwd=record.cwd,
            preset=record.preset,
            delegate=request.delegate or (await self._sessions.view(record.key, known_clean=True)).delegate,
            title=request.title or record.title,
            labels=record.labels,
            options=record.options,
            has_tried_options=record.has_tried_options,
            instructions=record.instructions,
            own_context=True,
        )
        seed = [*told.seed, *told.turns, *(Said("system", message) for message in told.resets)]
        if told.cut:
            seed.insert(0, Said("system", "The oldest part of this conversation is left out (limits.context_bytes)."))
        if told.still_running:
            seed.append(Said("system", "A turn had not ended when this conversation was forked, and is left out."))
        return child, seed

    async def _point(self, session: SessionRecord, task_id: str) -> tuple[Task, Snapshot | None]:
        """The turn after which to fork, and its worktree as that left it."""
        if not (task := await self._tasks.of_session(session, task_id)).ended:
            raise Refusal(Code.TASK_NOT_ENDED, f"at: task {task.id} has not ended")
        if session.workspace and not session.project:
            raise Refusal(Code.NO_WORKSPACE, "at: only a project's worktree can be had as it was; leave `at` out")
        if not session.project:
            return task, None
        if (after := (await self._tasks.checkpoint_of(session, task.id))[1].after) is None:
            raise Refusal(Code.NOT_FOUND, f"at: the files at the end of task {task.id} were not recorded")
        return task, after

    async def continue_(
        self,
        caller: Caller,
        session_id: str,
        request: ContinueRequest,
        delegate: str | None = None,
        origin: Origin | None = None,
        traceparent: str | None = None,
        before: Task | None = None,
    ) -> Task:
        """The work of a task `before` goes on under that one's terms."""
        session = await self._sessions.get(caller, session_id)
        seed = self._sessions.read_seed(request.seed)
        skill = request.skill or self._skill(caller, session.delegate, session.skill)
        order = TaskRequest(skill, request.input, request.id, session.id, delegate)
        if before:
            order.contract, order.on_question, order.verify = before.contract, before.on_question, before.verify

        async def enter(cached: bool) -> sessions.Entry:
            record = await self._sessions.owned(caller, session.id)
            return sessions.Entry(record, reopen=True, frame=Frame(record.frame + 1, seed))

        arrival = Arrival(
            origin=origin, hops=before.hops if before else (), traceparent=traceparent, is_settled=bool(before)
        )
        task = await self._submissions.submit(caller, order, arrival, enter)
        if not task.frame or (await self._database.read(sessions.frame_of, session.id, task.frame)).seed != seed:
            raise Refusal(Code.TASK_ID_CONFLICT, f"task {task.id!r} exists, and did not start a frame with this seed")
        return task

    async def _summarise(self, caller: Caller, child: SessionRecord, seed: list[Said], skill: str | None) -> None:
        """The summary is the child's first task, alone in frame 0, and its text seeds frame 1."""
        prompt = jsontext.raw(f"<conversation>\n{transcript(seed)}\n</conversation>\n\n{_SUMMARISE}")
        order = TaskRequest(self._skill(caller, child.delegate, skill), prompt, f"summary-{new_id()}")

        async def enter(cached: bool) -> sessions.Entry:
            if not cached:
                raise Refusal(Code.SESSION_ID_CONFLICT, f"the id {child.id!r} belongs to another session")
            return sessions.Entry(child, new=True, frame=Frame(1, seed, order.id))

        await self._submissions.submit(caller, order, Arrival(is_settled=True), enter)

    def _skill(self, caller: Caller, delegate: str | None, last: str | None) -> str:
        """The last skill used, unless the session has moved to a delegate without it."""
        offered = [skill for skill in self._delegates.named(delegate or "").skills if caller.may_use(skill)]
        if skill := last if last in offered or not offered else offered[0]:
            return skill
        raise Refusal(Code.INVALID_MESSAGE, "this session has used no skill and has no delegate; name one")
