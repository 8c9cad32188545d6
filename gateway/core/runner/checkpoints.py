"""Noting a worktree at the two ends of each turn. A task never fails for that."""

from msgspec.structs import replace

from gateway.core.runner.waits import Waits
from gateway.core.workspaces.workspaces import Workspaces
from gateway.links.link import Sink
from gateway.model.codes import Refusal
from gateway.model.tasks import Task
from gateway.model.workspaces import Checkpoint, Snapshot, WorkspaceRecord
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import sessions
from gateway.workspaces import checkpoints


class Checkpoints:
    def __init__(self, database: Database, workspaces: Workspaces) -> None:
        self._database = database
        self._workspaces = workspaces

    async def before(self, task: Task, workspace: WorkspaceRecord | None, sink: Sink) -> Checkpoint | None:
        if task.checkpoint or not (workspace and workspace.git_dir):
            return task.checkpoint
        try:
            return Checkpoint(await self._take(workspace, None))
        except Refusal as refusal:
            sink.warn("NO_CHECKPOINT", f"this turn has no diff of its own, and cannot be reverted: {refusal.detail}")
        return None

    async def after(self, task: Task, workspace: WorkspaceRecord | None, sink: Sink, waits: Waits) -> Task:
        """A task that was rejoined does not know its `workspace`."""
        if task.checkpoint is None:
            return task
        try:
            async with waits.with_grace():
                if workspace is None and (session := await self._database.read(sessions.find, task.session)):
                    workspace = session.workspace
                if workspace is None:
                    return task
                before = task.checkpoint.before
                return replace(task, checkpoint=Checkpoint(before, await self._take(workspace, before)))
        except (Refusal, StoreUnavailable, TimeoutError) as error:
            cause = str(error) or "git took too long for a task that was being stopped"
            sink.warn("NO_CHECKPOINT", f"the files at the end of this turn were not recorded: {cause}")
        return task

    async def _take(self, workspace: WorkspaceRecord, known: Snapshot | None) -> Snapshot:
        worktree = self._workspaces.worktree(workspace)
        return await self._workspaces.aside(lambda: checkpoints.take(worktree, known), droppable=True)
