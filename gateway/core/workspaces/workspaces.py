"""Sessions' workspaces, as the verbs and the runner need them. The blocking work is done in threads."""

import asyncio
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gateway.background import to_the_end
from gateway.config.presets import Preset
from gateway.config.schema import Caller, Config
from gateway.confinement.box import Box
from gateway.confinement.sandboxes import Sandboxes
from gateway.core.cluster.peers import Peers
from gateway.core.workspaces.projects import Projects
from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current
from gateway.fairness.threads import FairThreads
from gateway.model import disk
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionKey, SessionRecord
from gateway.model.workspaces import Snapshot, Workspace, WorkspaceRecord
from gateway.workspaces import conflicts, notes
from gateway.workspaces.files import copy_folder
from gateway.workspaces.git import Git
from gateway.workspaces.names import slug
from gateway.workspaces.notes import Note
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree

T = TypeVar("T")

_THREADS, _THREADS_EACH = 16, 4
_LISTED_FILES = 1000


class Source(NamedTuple):
    """What a fork's files are copied from."""

    workspace: WorkspaceRecord
    at: Snapshot | None = None  # if not as they are now
    is_gone: bool = False  # so that only what it has pushed is left


class Workspaces:
    def __init__(self, config: Config, peers: Peers, lease: int, sandboxes: Sandboxes) -> None:
        self.projects = Projects(config, peers)
        self._peers = peers
        self._config = config
        self._lease = lease
        self._sandboxes = sandboxes
        self._threads = FairThreads("workspace", _THREADS, _THREADS_EACH)
        # Diffs and lists leave some of a caller's threads for its tasks.
        self._looking = FairSemaphore(lambda: _THREADS - _THREADS_EACH, lambda _: _THREADS_EACH - 1)
        self._locks = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    @property
    def git(self) -> Git:
        return Git(self._config.limits.git_secs, self._lease, self._sandboxes)

    @cached_property
    def folder(self) -> Path:
        return self._config.gateway.workspace_dir.resolve() / "workspaces"

    @cached_property
    def owner(self) -> str:
        """Tells this gateway's notes from those of others with the same `workspace_dir`."""
        return str(self._config.gateway.state_dir.resolve())

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)

    def lock(self, kind: Literal["session", "new", "folder", "repository"], name: str) -> asyncio.Lock:
        return self._locks.setdefault((kind, name), asyncio.Lock())

    async def look(self, work: Callable[[], T]) -> T:
        """As `aside`, for work that changes nothing. A cancel ends its git."""
        await self._looking.acquire(caller := current.get().share.caller)
        try:
            return await self.aside(work, droppable=True)
        finally:
            self._looking.release(caller)

    async def stoppable(self, work: Callable[[], T]) -> T:
        """As `aside`. A cancel ends its git too, but takes effect only then, so the locks around it stay held."""
        return await self.aside(work, droppable=True, waits=True)

    async def aside(self, work: Callable[[], T], *, droppable: bool = False, waits: bool = False) -> T:
        try:
            return await self._threads.run(work, droppable=droppable, waits=waits)
        except OSError as error:
            detail = f"the workspace cannot be used: {error!s:.500}"
            raise Refusal(Code.WORKSPACE_FAILED, detail, retry_after=disk.retry_after_for(error)) from None

    def worktree(self, record: WorkspaceRecord) -> Worktree:
        self._check_here(record)
        return Worktree(self.git, record)

    def home(self, session: SessionRecord) -> Repository:
        """This blocks."""
        return Repository(self.git, self.projects.named(session.project))

    async def project_for(self, caller: Caller, given: str) -> str:
        """The name under which its sessions are stored."""
        if not (caller.operator and given.startswith("/") and self.projects.is_path(given)):
            return given
        return await self.look(lambda: self.projects.name_of(self.git, given))

    async def with_project_named(self, caller: Caller, filters: dict[str, str]) -> dict[str, str]:
        with suppress(KeyError, Refusal):  # its folder may be gone, or on another node
            return filters | {"project": await self.project_for(caller, filters["project"])}
        return filters

    async def check_base(self, caller: Caller, session: SessionRecord) -> None:
        if (base := session.base) is not None and not caller.operator:
            await self.look(lambda: self.home(session).check_for_anyone(base, self.folder))

    async def create(self, session: SessionRecord, preset: Preset, source: Source | None) -> WorkspaceRecord | None:
        if session.project is None and preset.workspace == "worktree":
            raise Refusal(Code.INVALID_MESSAGE, f"the preset {preset.name} needs a project")
        if session.cwd:
            in_place = WorkspaceRecord(path=session.cwd, node=self._peers.name, in_place=True)
            await self.look(lambda: _check_exists(in_place))
            return in_place
        if session.project is None and preset.workspace == "none":
            return None
        return await self.aside(lambda: self._create(session, preset, source))

    async def discard(self, record: WorkspaceRecord | None) -> None:
        """Undo `create`, for a session that was not stored after all."""
        if record and not record.in_place:
            await self.aside(self.worktree(record).remove if record.git_dir else lambda: shutil.rmtree(record.path))

    async def restore(self, session: SessionRecord, confined: str | None = None) -> str | None:
        """Make sure that its workspace is there, also for a `confined` delegate. Warns if somebody had deleted it."""
        record = session.workspace
        assert record
        self._check_here(record)
        async with self.lock("folder", record.path):
            return await to_the_end(self.aside(lambda: self._restore(session.key, record, confined)))

    async def status(self, record: WorkspaceRecord) -> Workspace:
        return await self.look(lambda: self._status(record))

    def claim(self, session: SessionKey, record: WorkspaceRecord) -> None:
        """Release 0.1.0 wrote no notes, and a state folder can be moved. This blocks."""
        if (note := notes.read(record.path)) is None or note.owner != self.owner:
            notes.write(replace(note, owner=self.owner) if note else Note(self.owner, session, record, is_ready=True))

    def _check_here(self, record: WorkspaceRecord) -> None:
        if not self._peers.is_here(record.node):
            raise Refusal(Code.NODE_AWAY, f"this needs node {record.node}, which has the workspace; try again later")

    def _create(self, session: SessionRecord, preset: Preset, source: Source | None) -> WorkspaceRecord:
        path = self.folder / f"{slug(session.id)}-{token_hex(4)}"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        record = WorkspaceRecord(path=str(path), node=self._peers.name)
        if session.project is None:
            notes.write(Note(self.owner, session.key, record))
            if source:
                copy_folder(source.workspace.path, path)
            path.mkdir(0o700, exist_ok=True)
            return record
        home, branch = self.home(session), f"{preset.branch_prefix}/{slug(session.id)}"
        record = replace(record, git_dir=home.git_dir, branch=branch, paths=preset.paths)
        record, snapshot = self._start(session, home, record, source)
        parents = notes.read(source.workspace.path) if source else None  # whose copies may be among its files
        notes.write(Note(self.owner, session.key, record, copied=parents.copied if parents else []))
        earlier = source.workspace if source else session.former if record.pushes else None
        if earlier and (delegate := Box.of(earlier).delegate):  # whose files it is about to have
            Box.of(record).give_to(delegate)
        return self.worktree(record).create(snapshot).record

    def _start(
        self, session: SessionRecord, home: Repository, new: WorkspaceRecord, source: Source | None
    ) -> tuple[WorkspaceRecord, Snapshot]:
        """A fork goes on from its parent, and a session that was pushed and closed from its last push."""
        if source and not source.is_gone:
            return _building_on(new, source.workspace), source.at or conflicts.snapshot_of(
                self.worktree(source.workspace)
            )
        former = source.workspace if source else None if session.merged_commit else session.former
        if former and former.pushes and home.git.commit_of(commit := former.pushes[-1].commit):
            return replace(_building_on(new, former), pushes=() if source else former.pushes), Snapshot(commit, commit)
        start = home.start_at(session.base, self.folder)
        own = None if start.is_tip else start.commit
        lost = (
            f"this clone lacks what it had pushed to {former.pushes[-1].branch}" if former and former.pushes else None
        )
        record = replace(new, base=start.base, start=own, start_ref=start.ref, warning=lost or start.warning)
        return record, Snapshot(start.commit, start.commit)

    def _restore(self, session: SessionKey, record: WorkspaceRecord, confined: str | None) -> str | None:
        if record.in_place:
            _check_exists(record)
            return None
        self.claim(session, record)
        if record.git_dir:
            lost = "rebuilt from its branch; uncommitted files are gone" if self.worktree(record).rebuild() else None
            if delegate := confined or Box.of(record).delegate:
                (worktree := self.worktree(record)).confine(delegate)
                worktree.sync()
        else:
            lost = None if Path(record.path).is_dir() else "made again, empty"
            Path(record.path).mkdir(0o700, parents=True, exist_ok=True)
        return lost and f"the workspace had been deleted, and was {lost}"

    def _status(self, record: WorkspaceRecord) -> Workspace:
        _check_exists(record)
        if not record.git_dir:
            return described(record)
        branch, files, has_conflicts = (worktree := self.worktree(record)).status()
        return replace(
            described(record),
            branch=branch or record.branch,
            dirty=bool(files or worktree.merging_in()),
            files=files[:_LISTED_FILES],
            conflicts=conflicts.unresolved(worktree)[:_LISTED_FILES] if has_conflicts else [],
        )


def described(record: WorkspaceRecord) -> Workspace:
    """The workspace as it is stored, without reading its folder or running git."""
    return Workspace(path=record.path, node=record.node, branch=record.branch, base=record.base, warning=record.warning)


def _building_on(new: WorkspaceRecord, old: WorkspaceRecord) -> WorkspaceRecord:
    return replace(new, base=old.base, start=old.start, start_ref=old.start_ref)


def _check_exists(record: WorkspaceRecord) -> None:
    if not os.path.isdir(record.path):
        deleted = "it has been deleted; its next use rebuilds what it can"
        absent = f"there is no folder {record.path:.300} on the gateway's host"
        raise Refusal(Code.WORKSPACE_MISSING, absent if record.in_place else deleted)
