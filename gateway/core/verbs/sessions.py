"""The verbs on sessions."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import Any

from cachetools import LRUCache
from msgspec import UNSET
from msgspec.structs import asdict, replace

from gateway.config.presets import NO_PRESET, Preset
from gateway.config.schema import Caller, Config
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.upkeep.indexer import Indexer
from gateway.core.verbs.ids import check_ids, id_fault
from gateway.core.workspaces.workspaces import Source, Workspaces, described
from gateway.model import clock
from gateway.model.api import Page, Seed, SessionChanges, SessionRequest
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind, event
from gateway.model.history import Message, size_of
from gateway.model.sessions import Frame, Purpose, Said, Session, SessionKey, SessionRecord
from gateway.model.words import label_word, words_in
from gateway.model.workspaces import WorkspaceRecord
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import events, fence, history, sessions, views
from gateway.store.sessions.words import Search
from protocol import jsontext
from protocol.ids import new_id

_API_IDLE_SECS = 3600
_STATUS_SECS = 3
_SEARCH_WORDS = 20
_DESCRIPTION_BYTES = 16 * 1024
_CACHE_BYTES = 16 * 2**20


class Sessions:
    def __init__(
        self,
        config: Config,
        database: Database,
        cluster: Cluster,
        workspaces: Workspaces,
        delegates: Delegates,
        runs: ActiveRuns,
        indexer: Indexer,
    ) -> None:
        self._indexer = indexer
        self._config = config
        self._database = database
        self._workspaces = workspaces
        self._projects = workspaces.projects
        self._delegates = delegates
        self._runs = runs
        self._limits = config.limits
        self._peers = cluster.peers
        self._records = LRUCache[str, SessionRecord](_CACHE_BYTES, lambda record: len(jsontext.encode(record)) + 1000)
        self._create_on = cluster.remote_calls.portable("create", self._create)
        self._status_on = cluster.remote_calls.portable("status", workspaces.status, _STATUS_SECS)

    def draft(self, caller: Caller, id: str | None = None, **facts: Any) -> SessionRecord:
        """A session that is not stored yet."""
        facts.setdefault("idle_secs", _API_IDLE_SECS)
        incarnation = new_id().replace("-", "")[-16:]
        return SessionRecord(
            id=id or new_id(), incarnation=incarnation, caller=caller.name, created_at=clock.now(), **facts
        )

    async def open_channel(self, caller: Caller, wanted_id: str, idle_secs: float) -> str:
        """Open a session for unrelated tasks, under the wanted id unless that is taken or unfit."""
        fit_id = None if id_fault(wanted_id, self._limits.id_chars) else wanted_id
        session = self.draft(caller, fit_id, purpose=Purpose.CHANNEL, idle_secs=idle_secs)
        while not await self._database.write(sessions.create, session):
            session = replace(session, id=new_id())
        self._records[session.id] = session
        return session.id

    async def create(self, caller: Caller, request: SessionRequest) -> Session:
        check_ids(self._limits.id_chars, id=request.id)
        check_description(request.title, request.labels)
        project, cwd = request.project, request.cwd
        self._projects.check(caller, project, cwd)
        if project is not None and cwd is not None:
            raise Refusal(Code.INVALID_MESSAGE, "give `project` for a worktree or `cwd` to work in place, not both")
        if project is None and request.base is not None:
            raise Refusal(Code.INVALID_MESSAGE, "base: only a session with a `project` starts from a ref")
        self._delegates.check_exists(request.delegate)
        needs_one = project or self.preset(request.preset).workspace != "none"
        is_a_path = cwd or (project and self._projects.is_path(project))  # on the node that was asked
        host = self._peers.host_for(project, request.delegate) if needs_one and not is_a_path else None
        return await self._create_on(host, caller, request)

    def host_for(self, session: SessionRecord, delegate: str | None) -> str | None:
        """The node with its workspace, or the one that should make its next."""
        if session.workspace:
            return session.workspace.node
        former, is_path = session.former, self._projects.is_path(session.project or "")
        if former and (is_path or (former.pushes and self._peers.is_up(former.node))):
            return former.node
        return self._peers.host_for(session.project, delegate or session.delegate) if session.project else None

    async def _create(self, caller: Caller, request: SessionRequest) -> Session:
        seed = self.read_seed(request.seed, request.instructions)
        session = self.draft(
            caller,
            request.id,
            project=request.project and await self._workspaces.project_for(caller, request.project),
            base=request.base,
            cwd=request.cwd and str(PurePosixPath(request.cwd)),
            preset=request.preset,
            delegate=request.delegate,
            title=request.title,
            labels={} if request.labels is None else request.labels,
            instructions=request.instructions,
            options=request.options or {},
            own_context=bool(request.instructions or request.options),
        )
        await self._workspaces.check_base(caller, session)
        frame = Frame(0, seed) if seed else None
        return await self.open(session, None, lambda ready: self._database.write(sessions.create, ready, frame))

    async def open(
        self, draft: SessionRecord, source: Source | None, store: Callable[[SessionRecord], Awaitable[bool]]
    ) -> Session:
        """Give a new session its preset and workspace, then `store` it. A known id gives the session that has it."""
        workspaces, preset = self._workspaces, self.preset(draft.preset)
        async with workspaces.lock("new", draft.id):
            if is_new := not await self._database.read(sessions.find, draft.id):
                limit = self._limits.workspaces_per_caller
                lasts = not draft.cwd and (draft.project or preset.workspace != "none")
                if lasts and await self._database.read(sessions.count_lasting, draft.caller) >= limit:
                    raise Refusal(Code.RATE_LIMITED, f"{limit} workspaces are open (limits.workspaces_per_caller)")
                workspace = await workspaces.create(draft, preset, source)
                ready = replace(
                    draft,
                    workspace=workspace,
                    preset_instructions=preset.instructions,
                    tools=preset.tools,
                    mcp_servers=preset.mcp_servers,
                    own_context=draft.own_context or bool(workspace or draft.preset),
                    idle_secs=sessions.NEVER_SECS if lasts else draft.idle_secs,
                )
                try:
                    is_new = await store(ready)  # another node may have been quicker
                except (Refusal, StoreUnavailable):
                    await workspaces.discard(workspace)
                    raise
                if not is_new:
                    await workspaces.discard(workspace)
        self._records.pop(draft.id, None)
        if (stored := draft if is_new else await self._database.read(sessions.find, draft.id)) is None:
            raise fence.not_found(draft.id)
        found = await self.view(stored.key, known_clean=is_new and not source)
        if _made_from(found) != _made_from(draft):
            raise Refusal(Code.SESSION_ID_CONFLICT, f"the id {draft.id!r} belongs to another session")
        return found

    def read_seed(self, seed: Seed | None, instructions: str | None = None) -> list[Said]:
        messages = [] if not seed else [Said("user", seed)] if isinstance(seed, str) else seed
        if size_of(messages) + len((instructions or "").encode()) > (limit := self._limits.context_bytes):
            raise Refusal(Code.TOO_LARGE, f"the seed and instructions pass {limit} bytes (limits.context_bytes)")
        return messages

    async def visible(self, caller: Caller, session_id: str, *, cached: bool = False) -> SessionRecord:
        session = self._records.get(session_id) if cached else None
        if session and session.caller != caller.name:  # the id may have passed to this caller since
            session = None
        if session is None and (session := await self._database.read(sessions.find, session_id)):
            self._records[session_id] = session
        if session is None:
            self._records.pop(session_id, None)
        if session is None or not caller.may_see(session.caller):
            raise fence.not_found(session_id)
        return session

    async def owned(self, caller: Caller, session_id: str, *, cached: bool = False) -> SessionRecord:
        session = await self.visible(caller, session_id, cached=cached)
        if session.caller != caller.name:
            raise Refusal(Code.FORBIDDEN, f"only {session.caller} can add to this session; fork it instead")
        self._projects.check_session(caller, session)
        return session

    async def entry_for(self, caller: Caller, session_id: str, cached: bool) -> sessions.Entry:
        """For a task whose caller names its session, which is made with that task if there is none."""
        check_ids(self._limits.id_chars, session=session_id)
        known = self._records.get(session_id) if cached else None
        if not (known and known.caller == caller.name):
            if (known := await self._database.read(sessions.find, session_id)) is None:
                return sessions.Entry(self.draft(caller, session_id), new=True)
            if known.caller != caller.name:
                raise Refusal(Code.SESSION_ID_CONFLICT, f"the id {session_id!r} is taken; choose another")
            self._records[session_id] = known
        self._projects.check_session(caller, known)
        return sessions.Entry(known, reopen=True)

    async def get(self, caller: Caller, session_id: str) -> Session:
        return await self.view((await self.visible(caller, session_id)).key)

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Session]:
        """Beside columns, `filters` may have `q`, `label` and `order`."""
        filters = await self._workspaces.with_project_named(caller, filters)
        columns, words = {key: value for key, value in filters.items() if key not in ("q", "label", "order")}, []
        if query := filters.get("q"):
            if not 0 < len(words := words_in(query)) <= _SEARCH_WORDS:
                raise Refusal(Code.INVALID_MESSAGE, f"q: give 1 to {_SEARCH_WORDS} words, of letters or digits")
            await self._indexer.catch_up()
        if label := filters.get("label"):
            words.append(label_word(label))
        search = Search(words, by_activity=filters.get("order") == "activity")
        page = await self._database.read(views.page, caller.narrow(columns), search, cursor, limit)
        live = self._delegates.live_scopes()
        return Page(await asyncio.gather(*(self._complete(*stored, live) for stored in page.items)), page.next)

    async def messages(
        self, caller: Caller, session_id: str, frame: int | None, cursor: tuple[int, int], limit: int
    ) -> Page[Message]:
        session = await self.visible(caller, session_id)
        if frame is not None and frame > session.frame:
            raise Refusal(Code.NOT_FOUND, f"this session's frames are 0 to {session.frame}")
        return await self._database.read(fence.reading(session.key, history.messages), session, frame, cursor, limit)

    async def change(self, caller: Caller, session_id: str, changes: SessionChanges) -> Session:
        session = await self.visible(caller, session_id)
        given = {name: value for name, value in asdict(changes).items() if value is not UNSET}
        check_description(*given.values())
        if "options" in given:
            if session.caller != caller.name:
                raise Refusal(Code.FORBIDDEN, f"only {session.caller} can change this session's options")
            given["has_tried_options"] = False
        await self._database.write(fence.writing(session.key, sessions.describe), session.id, **given)
        return await self.view(session.key)

    async def attest(self, caller: Caller, session_id: str, claim: object, evidence: object) -> None:
        session = await self.owned(caller, session_id)
        attestation = event(Kind.ATTESTATION, {"claim": claim, "evidence": evidence})
        await self._database.write(fence.writing(session.key, sessions.add), session.id, [attestation])

    async def restored(self, session: SessionRecord) -> tuple[WorkspaceRecord, str | None]:
        """Its workspace, and a warning if somebody had deleted it, so that it had to be rebuilt."""
        if session.workspace is None:
            gone = "its worktree was removed when it was closed" if session.project else "it has no project or preset"
            raise Refusal(Code.NO_WORKSPACE, f"this session has no workspace: {gone}")
        if message := await self._workspaces.restore(session):
            warning = event(Kind.WARNING, {"code": "WORKSPACE_REBUILT", "message": message})
            await self._database.write(events.append, session.id, None, [warning])
            if not self._runs.of_session(session.id):  # an idle agent is still in the deleted folder
                await self._delegates.close_links(session.key.scope, {})
        return session.workspace, message

    def preset(self, name: str | None) -> Preset:
        presets = self._config.all_presets()
        if name is not None and name not in presets:
            raise Refusal(Code.PRESET_NOT_FOUND, f"there is no preset {name!r:.300}; there are: {', '.join(presets)}")
        return NO_PRESET if name is None else presets[name]

    async def view(self, key: SessionKey, *, known_clean: bool = False) -> Session:
        stored = await self._database.read(fence.reading(key, views.view), key.id)
        return await self._complete(*stored, self._delegates.live_scopes(), known_clean)

    async def _complete(
        self, session: Session, record: SessionRecord, live: dict[str, bool], known_clean: bool = False
    ) -> Session:
        if session.activity == "asleep" and record.key.scope in live:
            session = replace(session, activity="busy" if live[record.key.scope] else "idle")
        if (workspace := record.workspace) is None:
            return session
        try:
            status = described(workspace) if known_clean else await self._status_on(workspace.node, workspace)
        except Refusal as refusal:
            status = replace(described(workspace), problem=refusal.detail)
        return replace(session, workspace=status)


def _made_from(session: Session | SessionRecord) -> object:
    """What a repeated request must agree in; the rest can have been changed since."""
    parent = session.parent and (session.parent.session, session.parent.mode, session.parent.task)
    return session.caller, session.project, session.base, session.cwd, session.preset, session.instructions, parent


def check_description(*parts: object) -> None:
    if len(jsontext.encode(parts)) > _DESCRIPTION_BYTES:
        raise Refusal(Code.TOO_LARGE, f"a session's title and labels may take {_DESCRIPTION_BYTES} bytes")
