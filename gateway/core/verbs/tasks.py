"""The verbs on stored tasks. One that they give may lack its payloads, if those are large, until `whole` adds them."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.fairness.memory import FREE_BYTES
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.model import answers
from gateway.model.api import Page
from gateway.model.codes import Code, Refusal, failure
from gateway.model.sessions import SessionRecord
from gateway.model.tasks import Task
from gateway.model.workspaces import Checkpoint
from gateway.store.engine.database import Database, StoreUnavailable, end_of
from gateway.store.sessions import fence
from gateway.store.tasks import attachments as stored_attachments
from gateway.store.tasks import changes, stop_requests, tasks

_SLOW_STORE_SECS, _SECOND_LOOK_SECS = 0.5, 1


class Tasks:
    def __init__(self, database: Database, cluster: Cluster, delegates: Delegates, runs: ActiveRuns) -> None:
        self._database = database
        self._cluster = cluster
        self._delegates = delegates
        self._runs = runs

    async def of_session(self, session: SessionRecord, task_id: str) -> Task:
        if (task := await self.find(session.caller, task_id)) is None or task.session_key != session.key:
            raise Refusal(Code.TASK_NOT_FOUND, f"this session has no task {task_id!r:.300}")
        return task

    async def checkpoint_of(self, session: SessionRecord, task_id: str) -> tuple[Task, Checkpoint]:
        task = await self.of_session(session, task_id)
        if task.steering and task.has_joined:
            task = await self.of_session(session, task.steering.task)
        if task.checkpoint is None:
            cause = "has not run" if task.started_at is None else "has no checkpoint"
            raise Refusal(Code.NOT_FOUND, f"task {task.id} {cause}, so its files are not known")
        return task, task.checkpoint

    async def get(self, caller: Caller, task_id: str, owner: str | None = None) -> Task:
        if (task := await self.find(_whose(caller, owner), task_id)) is None:
            raise tasks.not_found(task_id)
        return task

    async def whole(self, task: Task) -> Task:
        """With its input and its result, as soon as there is room for them."""
        task = await self._with_payloads(task)
        if not (task.verify and task.has_data and (output := task.output)):
            return task
        return replace(task, data=await parse_aside(len(output), partial(answers.data_in, output, task.verify.schema)))

    async def _with_payloads(self, task: Task) -> Task:
        if task.input is not None and not _has_made_files(task):
            return task
        try:
            found = await self._database.read(tasks.whole, task.caller, task.id)
        except StoreUnavailable as error:
            if not task.ended or task.result is not None:
                return task
            # UNAVAILABLE would say that it never started.
            raise Refusal(Code.INTERNAL, f"the task has ended, but its result cannot be read now: {error}") from None
        if found is None or found.created_at != task.created_at:
            raise tasks.not_found(task.id)
        return found

    async def with_result(self, task: Task) -> Task:
        return (
            await self._with_payloads(task) if task.ended and (task.result is None or _has_made_files(task)) else task
        )

    async def attachment(self, caller: Caller, task_id: str, owner: str | None, name: str) -> bytes:
        task = await self.get(caller, task_id, owner)
        read = fence.reading(task.session_key, stored_attachments.content_of)
        if (content := await self._database.read(read, task, name)) is None:
            known = ", ".join(one.name for one in task.attachments) or "none"
            raise Refusal(Code.NOT_FOUND, f"this task has no attachment {name!r:.200}; it has: {known:.1000}")
        return content

    async def wait(self, task: Task, secs: float) -> Task:
        """The task once it has ended, or as it is after `secs`."""
        if task.ended or not secs:
            return task
        deadline, run = (now := asyncio.get_running_loop().time)() + secs, self._runs.holding(task)
        if run and (not await run.finished.wait(secs) or run.task.ended):
            return _within_room(replace(run.task, input=task.input))
        has_ended = partial(self._database.read, tasks.has_ended, task)
        await self._cluster.wait_for_others(end_of(task.session, task.id), has_ended, deadline - now())
        with suppress(StoreUnavailable):  # the task is stored, so this must not become a refusal
            task = await self.find(task.caller, task.id) or task
        return task

    async def cancel(self, caller: Caller, task_id: str, owner: str | None = None) -> Task:
        """It is still unfinished afterwards only if its node is away; the cancel is then stored for whoever is next."""
        run = self._runs.get(_whose(caller, owner), task_id)
        is_held = run and run.decided.is_set and not (run.refusal or run.task.ended)
        task = run.task if run and is_held else await self.get(caller, task_id, owner)
        if task.ended:
            return task
        reason = failure(Code.CANCELLED, f"cancelled by {caller.name}")
        storing = asyncio.ensure_future(self._database.write(stop_requests.cancel, task, reason, caller.name))
        if run := self._runs.holding(task):
            run.cancel(reason)  # the work stops, whatever the store does
        if not (await asyncio.wait([storing], timeout=_SLOW_STORE_SECS))[0] or storing.exception():
            self._runs.cancel_descendants(task, stop_requests.PARENT_CANCELLED)
        try:
            await storing
        except StoreUnavailable as error:
            done = "its work was told to stop, but " if run else ""
            raise Refusal(Code.UNAVAILABLE, f"{done}the cancel could not be stored ({error}); send it again") from None
        if run := self._runs.holding(task):
            await self._runs.cancel([run], reason)
        else:
            task = await self.wait(task, self._runs.stopping_secs)
        return task if task.ended else await self.get(caller, task_id, owner)

    async def rate(self, caller: Caller, task_id: str, owner: str | None, score: float) -> Task:
        task = await self.get(caller, task_id, owner)
        if task.winner:
            await self.rate(caller, task.winner, owner, score)
            await self._database.write(tasks.rate, task, score)
            return replace(task, feedback=score)
        if task.is_own or not (task.ended and any(attempt.sent for attempt in task.attempts)):
            raise Refusal(Code.TASK_NOT_ENDED, "feedback is for a task that a delegate has run, and that has ended")
        self._delegates.router.rate(
            task.delegate, task.skill, score, await self._database.write(tasks.rate, task, score)
        )
        await self._delegates.router.save(self._database)
        return replace(task, feedback=score)

    async def page(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[Task]:
        return await self._database.read(tasks.page, caller.narrow(filters), cursor, limit)

    async def by_last_change(self, caller: Caller, wanted: changes.Wanted) -> changes.Found:
        """Its own, also for an operator."""
        return await self._database.read(changes.page, caller.name, wanted)

    async def find(self, caller: str, task_id: str, *, hurry: bool = False) -> Task | None:
        """`hurry` is for a store that has used up one deadline already."""
        if run := self._runs.get(caller, task_id):
            await run.decided.wait()
        try:
            async with asyncio.timeout(_SECOND_LOOK_SECS if hurry else None):
                return await self._database.read(tasks.find, caller, task_id, FREE_BYTES)
        except (StoreUnavailable, TimeoutError) as error:
            if run and not run.refusal:  # UNAVAILABLE would say that it never started
                return _within_room(replace(run.task, input=run.small_input))
            raise StoreUnavailable(str(error) or self._database.problem or "it did not answer in time") from None


def _has_made_files(task: Task) -> bool:
    return bool(task.attachments) and task.attachments[-1].direction == "output"


def _whose(caller: Caller, owner: str | None) -> str:
    return caller.narrow({"caller": caller.name if owner is None else owner})["caller"]


def _within_room(task: Task) -> Task:
    """A result that has no room is let go, and read again when there is some."""
    room, result = current.get().room, task.result
    if room is None or not isinstance(result, Raw) or room.try_take(len(result)):
        return task
    return tasks.without_payloads(task)
