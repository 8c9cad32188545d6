"""Making a worktree ready for its first turn: submodules, copied files, and then the project's `setup`."""

import asyncio

from gateway.config.schema import Project
from gateway.core.runner.asker import Asker
from gateway.core.runner.stops import Stop, Stopped, StopReason
from gateway.core.workspaces.commands import Commands
from gateway.core.workspaces.trust import Trust
from gateway.core.workspaces.workspaces import Workspaces
from gateway.links.link import NotSent
from gateway.model.codes import Code, Refusal, failure
from gateway.model.sessions import SessionRecord
from gateway.workspaces import copying, disposal, notes, submodules
from gateway.workspaces.git import shown
from gateway.workspaces.worktree import Worktree


class Setup:
    def __init__(self, workspaces: Workspaces, commands: Commands, trust: Trust) -> None:
        self._workspaces = workspaces
        self._commands = commands
        self._trust = trust

    async def ensure(self, session: SessionRecord, worktree: Worktree, asker: Asker) -> None:
        """Raises `NotSent` or `Stopped`. What fails or is cut short is done again for the next task."""
        note = await asyncio.to_thread(notes.read, worktree.path)
        was_ready = note is not None and note.is_ready
        if was_ready and not (note and note.went_without and await self._trust.is_allowed(note.went_without)):
            return
        try:
            await self._make_ready(session, worktree, asker, was_ready)
        except Refusal as refusal:
            if refusal.retry_after is not None or refusal.code is Code.SANDBOX_UNAVAILABLE:
                raise NotSent(failure(refusal.code, refusal.detail), refusal.retry_after) from None
            raise Stopped(Stop(StopReason.PREREQUISITE, failure(Code.SETUP_FAILED, refusal.detail))) from None

    async def _make_ready(self, session: SessionRecord, worktree: Worktree, asker: Asker, was_ready: bool) -> None:
        """One that `was_ready` has had turns, and lacks only what its project's file asks for."""
        run = self._workspaces.stoppable
        home = await run(lambda: self._workspaces.home(session))
        project, went_without = await self._trust.settings(home, asker, ("setup", "copy"))
        if not was_ready:
            if warning := worktree.record.warning:
                asker.warn("BASE_BEHIND", warning)
            await run(lambda: submodules.fill(worktree, home))
        for warning in await run(lambda: copying.copy_ignored(worktree, home, project.copy or ())):
            asker.warn("NOT_COPIED", warning)
        if project.setup:
            await self._run_setup(project, project.setup, worktree, asker)
        await run(lambda: notes.amend(worktree.path, is_ready=True, went_without=went_without))

    async def _run_setup(self, project: Project, command: str, worktree: Worktree, asker: Asker) -> None:
        run = self._workspaces.stoppable
        changed, ignored = await run(lambda: (worktree.status()[1], _note_what_is_there(worktree)))
        try:
            result = await self._commands.run("setup", command, project, worktree.record, asker)
        finally:
            await run(lambda: _note_what_it_made(worktree, ignored))
        if result.problem:
            raise Refusal(Code.SETUP_FAILED, f"the project's {result.in_words()}")
        if stray := sorted(set((await run(worktree.status))[1]) - set(changed)):
            problem = "`setup` has changed files that git does not ignore, so they count as this session's work"
            asker.warn("SETUP_CHANGED_FILES", f"{problem}: {', '.join(stray):.500}")


def _note_what_is_there(worktree: Worktree) -> list[str]:
    """The ignored files that are somebody's work. After a crash, those from before the try that it cut short."""
    if (note := notes.read(worktree.path)) and note.not_setups is not None:
        return note.not_setups
    made, ignored = notes.made_in(worktree.path), disposal.ignored_in(worktree)
    work = shown([name for name in ignored if not disposal.is_nobodys_work(worktree, made, name.rstrip("/"))])
    notes.amend(worktree.path, not_setups=work)
    return work


def _note_what_it_made(worktree: Worktree, earlier: list[str]) -> None:
    made = notes.made_in(worktree.path)
    new = [name for name in disposal.ignored_in(worktree) if shown([name])[0] not in earlier]
    whole = [name for name in new if name.endswith("/") and not any(one.startswith(name) for one in made)]
    notes.amend(worktree.path, not_setups=None, made=made | {name.rstrip("/"): notes.WHOLE for name in whole})
    notes.note_made(worktree.path, [name.rstrip("/") for name in new if name not in whole])
