"""The gateway as a delegate. What it does itself is a task too, and so has a lane, a log, a deadline and a cancel."""

from collections.abc import Awaitable, Callable, Iterable

from gateway.links.link import Delegate, Job, Link, Outcome, Recall, Worksite
from gateway.model.delegates import Traits
from gateway.model.sessions import Conversation
from gateway.model.tasks import GATEWAY, Task, scope_of
from gateway.model.vocabulary import Failure

Work = Callable[[Job], Awaitable[Outcome]]  # a cancel must end all that it has started
_TRAITS = Traits(uses_workspace=True, takes_turns=True)


class OwnDelegate(Delegate):
    """No caller can name it."""

    def __init__(self) -> None:
        super().__init__(GATEWAY)
        self.configured = True
        self.work: dict[str, Work] = {}  # by skill

    @property
    def traits(self) -> Traits:
        return _TRAITS

    async def open_link(self, task: Task, recall: Recall, worksite: Worksite) -> Link:
        return _OwnLink(task, self.work[task.skill])

    def links(self) -> Iterable[Link]:
        return ()

    async def refresh(self) -> None: ...

    def close_link(self, scope: str, stored: Conversation | None) -> None: ...

    async def close(self) -> None: ...


class _OwnLink(Link):
    def __init__(self, task: Task, work: Work) -> None:
        super().__init__(task.caller, Conversation(scope_of(task), task.frame, ""), remembers=False)
        self._work = work

    async def send(self, job: Job) -> Outcome:
        return await self._work(job)

    async def abort(self, job: Job, reason: Failure) -> Outcome:
        return Outcome(error=reason, stopped=True)

    def release(self) -> None: ...
