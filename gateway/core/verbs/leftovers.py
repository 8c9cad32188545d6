"""Listing and removing what sessions have left on the nodes' disks. For operators."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gateway.config.schema import Caller, Config
from gateway.confinement import box
from gateway.core.cluster.cluster import Cluster
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model.api import Page
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Leftover
from gateway.store.engine.database import Database
from gateway.store.sessions import fence, merges, sessions
from gateway.workspaces import leftovers, notes
from gateway.workspaces.files import remove_tree
from gateway.workspaces.notes import Note
from gateway.workspaces.repository import Repository


class Leftovers:
    def __init__(self, config: Config, database: Database, cluster: Cluster, workspaces: Workspaces) -> None:
        self._config = config
        self._database = database
        self._peers = cluster.peers
        self._workspaces = workspaces
        self._find_on = cluster.remote_calls.portable("leftovers", self._find)
        self._remove_on = cluster.remote_calls.portable("remove_leftovers", self._remove)

    async def page(self, caller: Caller) -> Page[Leftover]:
        caller.must_be_operator()
        return Page([one for node in self._nodes() for one in await self._find_on(node, None)])

    async def remove(self, caller: Caller, names: list[str]) -> Page[Leftover]:
        """Each that was found. One that is not wholly gone has a `problem`."""
        caller.must_be_operator()
        found = [one for node in self._nodes() for one in await self._remove_on(node, names)]
        if names and not found:
            raise Refusal(Code.NOT_FOUND, "none of these is a leftover; `ldp-gateway prune` lists them")
        return Page(found)

    async def claim_own(self) -> None:
        """At a start, so that another gateway with the same `workspace_dir` takes none of them for a leftover."""
        for session in await self._database.read(sessions.lasting, self._peers.name):
            if session.workspace:
                with suppress(Refusal):
                    await self._workspaces.aside(partial(self._workspaces.claim, session.key, session.workspace))

    async def forget_removed(self) -> None:
        """Drop the checkpoints of the sessions that retention has removed, and what sandboxes have kept for them."""
        workspaces = self._workspaces
        with suppress(Refusal):
            await workspaces.aside(lambda: [*map(remove_tree, box.abandoned(workspaces.folder.parent))])
            for note in await workspaces.look(lambda: list(notes.all_beside(workspaces.folder))):
                is_ours = note.owner == workspaces.owner and not self._is_changing(note)
                if is_ours and not await self._database.read(fence.exists, note.session):
                    with suppress(Refusal):
                        await workspaces.aside(partial(leftovers.forget, workspaces.git, note))

    def _nodes(self) -> list[str | None]:
        return [None, *(peer.name for peer in self._peers.others if peer.holder)]

    def _is_changing(self, note: Note | None) -> bool:
        """Its session is being opened, resumed or closed, so the store may not yet agree with the disk."""
        lock = self._workspaces.lock
        return note is not None and (lock("new", note.session.id).locked() or lock("session", note.session.id).locked())

    async def _find(self, only: list[str] | None) -> list[Leftover]:
        workspaces = self._workspaces
        folders = await workspaces.look(lambda: leftovers.folders_in(workspaces.folder, workspaces.owner))
        quiet = [(path, note) for path, note in folders if not self._is_changing(note)]
        live = [one.workspace for one in await self._database.read(sessions.with_folders)]
        in_use = {Path(one.path).name for one in live if one}  # by name, as `workspace_dir` can be moved or shared
        wanted = None if only is None else set(only)

        def describe() -> list[Leftover]:
            unused = [(path, note) for path, note in quiet if path.name not in in_use]
            found = [
                leftovers.describe_folder(*one, workspaces.owner)
                for one in unused
                if wanted is None or str(one[0]) in wanted
            ]
            git_dirs = self._git_dirs([one.repository for one in found] + [one.git_dir for one in live if one])
            refs = leftovers.refs_in(workspaces.git, git_dirs, workspaces.folder, workspaces.owner)
            return [*found, *(one for one in refs if wanted is None or one.name in wanted)]

        return [replace(one, node=self._peers.name) for one in await workspaces.look(describe)]

    def _git_dirs(self, known: Collection[str | None]) -> list[str]:
        found = [*known, *(note.workspace.git_dir for note in notes.all_beside(self._workspaces.folder))]
        for project in self._config.projects:
            with suppress(Refusal):
                found.append(Repository(self._workspaces.git, project).git_dir)
        return list(filter(None, found))

    async def _remove(self, names: list[str]) -> list[Leftover]:
        done = []
        for one in await self._find(names):
            try:
                problem = await self._workspaces.aside(partial(leftovers.remove, self._workspaces.git, one))
            except Refusal as refusal:
                problem = refusal.detail
            if one.session and not problem:
                await self._database.write(merges.forget_kept, one.session, one.name)
            done.append(replace(one, problem=problem))
        return done
