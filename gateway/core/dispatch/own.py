"""The gateway as a delegate. What it does itself is a task too, and so has a lane, a log, a deadline and a cancel."""

from collections.abc import Iterable

from gateway.links.link import Delegate, Job, Link, Outcome, Recall, Worksite
from gateway.model.delegates import Traits
from gateway.model.sessions import Conversation
from gateway.model.tasks import GATEWAY, Attempt, Handle, Task, scope_of
from gateway.model.vocabulary import Failure

CANDIDATES = "candidates"  # the work of any task that has them
_TRAITS = Traits(uses_workspace=True, takes_turns=True)


class OwnWork:
    """As it is, it does nothing, for a task that is only to be checked."""

    can_resume = True  # `run` may be called again after a restart

    async def run(self, job: Job) -> Outcome:
        return Outcome()

    async def stop(self, job: Job, reason: Failure) -> Outcome:
        """After `run` has been cancelled."""
        return Outcome(error=reason, stopped=True)


class OwnDelegate(Delegate):
    """No caller can name it."""

    def __init__(self) -> None:
        super().__init__(GATEWAY)
        self.configured = True
        self.work: dict[str, OwnWork] = {}  # by skill

    @property
    def traits(self) -> Traits:
        return _TRAITS

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        return self._link_for(task)

    async def rejoin(self, task: Task, attempt: Attempt, handle: Handle | None, cursor: int) -> Link:
        return self._link_for(task)

    def links(self) -> Iterable[Link]:
        return ()

    async def refresh(self) -> None: ...

    def close_link(self, scope: str, stored: Conversation | None) -> None: ...

    async def close(self) -> None: ...

    def _link_for(self, task: Task) -> Link:
        return _OwnLink(task, self.work[CANDIDATES if task.candidates else task.skill])


class _OwnLink(Link):
    def __init__(self, task: Task, work: OwnWork) -> None:
        super().__init__(task.caller, Conversation(scope_of(task), task.frame, ""), remembers=False)
        self._work = work

    def reserve(self, attempt: str) -> Handle | None:
        return Handle(attempt.encode()) if self._work.can_resume else None

    async def send(self, job: Job) -> Outcome:
        return await self._work.run(job)

    async def abort(self, job: Job, reason: Failure) -> Outcome:
        return await self._work.stop(job, reason)

    def release(self) -> None: ...
