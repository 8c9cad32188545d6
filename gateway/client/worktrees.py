"""The client's methods for reviewing a session's work, moving it, and pruning what is left."""

from collections.abc import Sequence

from gateway.client.connection import ClientPart, given
from gateway.model.api import Page, Proposals
from gateway.model.sessions import Session
from gateway.model.tasks import Task
from gateway.model.workspaces import Artifact, Diff, Leftover

GIT_SECS = 600  # how long an answer that needs git may take


class Worktrees(ClientPart):
    async def diff(
        self, session: str, /, *, task: str | None = None, file: str | None = None, context: int | None = None
    ) -> Diff:
        """Of all its work, or of one turn; of all files, or of one. `context` is the lines around each change."""
        return await self._call(
            "GET", ("sessions", session, "diff"), Diff, wait=GIT_SECS, task=task, file=file, context=context
        )

    async def patch(
        self, session: str, /, *, task: str | None = None, file: str | None = None, revision: str | None = None
    ) -> bytes:
        """The same for `git apply`: whole, and with binary files."""
        path = ("sessions", session, "patch")
        return await self._connection.download(path, GIT_SECS, task=task, file=file, revision=revision)

    async def changes(self, session: str, /, *, limit: int | None = None, cursor: str | None = None) -> Proposals:
        return await self._call("GET", ("sessions", session, "changes"), Proposals, limit=limit, cursor=cursor)

    async def artifacts(
        self, session: str, /, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Artifact]:
        return await self._call("GET", ("sessions", session, "artifacts"), Page[Artifact], limit=limit, cursor=cursor)

    async def artifact(self, session: str, /, name: str) -> bytes:
        return await self._connection.download(("sessions", session, "artifacts", name))

    async def merge_session(
        self, session: str, /, *, commit: str | None = None, revision: str | None = None, squash: bool = False
    ) -> Session:
        body = given(commit=commit, revision=revision, squash=squash or None)
        return await self._call("POST", ("sessions", session, "merge"), Session, body, GIT_SECS)

    async def push_session(
        self, session: str, /, *, commit: str | None = None, revision: str | None = None, branch: str | None = None
    ) -> Session:
        body = given(commit=commit, revision=revision, branch=branch)
        return await self._call("POST", ("sessions", session, "push"), Session, body, GIT_SECS)

    async def update_session(self, session: str, /) -> Session:
        """Bring the base in. Its `workspace.conflicts` are left for the next turn."""
        return await self._call("POST", ("sessions", session, "update"), Session, {}, GIT_SECS)

    async def revert_session(self, session: str, /, task: str) -> Session:
        """Put the files back as they were before a task. The session's `last_reset` in its place undoes that."""
        return await self._call("POST", ("sessions", session, "revert"), Session, {"task": task}, GIT_SECS)

    async def check_session(
        self, session: str, /, checks: Sequence[str] | None = None, *, id: str | None = None, wait: float = 0
    ) -> Task:
        """Run the project's checks, or some of them, as a task."""
        return await self._call("POST", ("sessions", session, "check"), Task, {"checks": checks, "id": id}, wait)

    async def leftovers(self) -> list[Leftover]:
        return (await self._call("GET", ("leftovers",), Page[Leftover], wait=GIT_SECS)).items

    async def remove_leftovers(self, names: Sequence[str]) -> list[Leftover]:
        """Each that was found. One that is not wholly gone has a `problem`."""
        return (await self._call("POST", ("leftovers", "remove"), Page[Leftover], {"names": names}, GIT_SECS)).items
