"""Sessions' workspaces, as the verbs and the runner need them. The blocking work is done in threads."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex
from typing import Literal, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gateway.config.presets import Preset
from gateway.config.schema import Config
from gateway.core.cluster.peers import Peers
from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current
from gateway.fairness.threads import FairThreads
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionRecord
from gateway.model.workspaces import Workspace, WorkspaceRecord
from gateway.workspaces.git import Git
from gateway.workspaces.names import slug
from gateway.workspaces.worktree import Worktree, git_dir_of

T = TypeVar("T")

_THREADS, _THREADS_EACH = 16, 4
_LISTED_FILES = 1000


class Workspaces:
    def __init__(self, config: Config, peers: Peers, lease: int) -> None:
        self._peers = peers
        self._config = config
        self._lease = lease
        self._threads = FairThreads("workspace", _THREADS, _THREADS_EACH)
        # Diffs and lists leave some of a caller's threads for its tasks.
        self._looking = FairSemaphore(lambda: _THREADS - _THREADS_EACH, lambda _: _THREADS_EACH - 1)
        self._locks = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    @property
    def _git(self) -> Git:
        return Git(self._config.limits.git_secs, self._lease)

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

    async def aside(self, work: Callable[[], T], *, droppable: bool = False) -> T:
        try:
            return await self._threads.run(work, droppable=droppable)
        except OSError as error:
            raise Refusal(Code.WORKSPACE_FAILED, f"the workspace cannot be used: {error!s:.500}") from None

    def worktree(self, record: WorkspaceRecord) -> Worktree:
        self._check_here(record)
        return Worktree(self._git, record)

    async def create(
        self, session: SessionRecord, preset: Preset, parent: WorkspaceRecord | None
    ) -> WorkspaceRecord | None:
        if session.project is None and preset.workspace == "worktree":
            raise Refusal(Code.INVALID_MESSAGE, f"the preset {preset.name} needs a project")
        if session.project is None and preset.workspace == "none":
            return None
        return await self.aside(lambda: self._create(session, preset, parent))

    async def discard(self, record: WorkspaceRecord | None) -> None:
        """Undo `create`, for a session that was not stored after all."""
        if record:
            await self.aside(self.worktree(record).remove if record.git_dir else lambda: shutil.rmtree(record.path))

    async def restore(self, record: WorkspaceRecord) -> str | None:
        """Make sure that it is there. Returns a warning if somebody had deleted it."""
        self._check_here(record)
        async with self.lock("folder", record.path):
            return await self.aside(lambda: self._restore(record))

    async def status(self, record: WorkspaceRecord) -> Workspace:
        files = await self.look(lambda: self._dirty_files(record))
        return replace(described(record), dirty=bool(files), files=files[:_LISTED_FILES])

    def _check_here(self, record: WorkspaceRecord) -> None:
        if not self._peers.is_here(record.node):
            raise Refusal(Code.NODE_AWAY, f"this needs node {record.node}, which has the workspace; try again later")

    def _create(self, session: SessionRecord, preset: Preset, parent: WorkspaceRecord | None) -> WorkspaceRecord:
        name = slug(session.id)
        path = self._config.gateway.workspace_dir.resolve() / "workspaces" / f"{name}-{token_hex(4)}"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if session.project is None:
            if parent:
                _copy_folder(parent.path, path)
            path.mkdir(0o700, exist_ok=True)
            return WorkspaceRecord(path=str(path), node=self._peers.name)
        if (project := self._config.project(session.project)) is None:
            raise Refusal(Code.PROJECT_NOT_FOUND, f"the project {session.project} is no longer configured")
        record = WorkspaceRecord(
            path=str(path),
            node=self._peers.name,
            git_dir=git_dir_of(self._git, project),
            branch=f"{preset.branch_prefix}/{name}",
            base=project.base,
            paths=preset.paths,
        )
        return self.worktree(record).create(self.worktree(parent) if parent else None).record

    def _restore(self, record: WorkspaceRecord) -> str | None:
        if record.git_dir:
            lost = "rebuilt from its branch; uncommitted files are gone" if self.worktree(record).rebuild() else None
        else:
            lost = None if Path(record.path).is_dir() else "made again, empty"
            Path(record.path).mkdir(0o700, parents=True, exist_ok=True)
        return lost and f"the workspace had been deleted, and was {lost}"

    def _dirty_files(self, record: WorkspaceRecord) -> list[str]:
        if not Path(record.path).is_dir():
            raise Refusal(Code.WORKSPACE_MISSING, "it has been deleted; its next use rebuilds what it can")
        return self.worktree(record).dirty_files() if record.git_dir else []


def described(record: WorkspaceRecord) -> Workspace:
    """The workspace as it is stored, without reading its folder or running git."""
    return Workspace(path=record.path, node=record.node, branch=record.branch, base=record.base)


def _copy_folder(source: str, target: Path) -> None:
    try:
        shutil.copytree(source, target, symlinks=True)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise
