"""Steering: input for a task that is running. It is stored as a task, which joins that turn or runs as the next."""

from msgspec.structs import replace

from gateway.config.schema import Caller, Config
from gateway.core.feeds import Feeds
from gateway.core.verbs.submissions import Arrival, Submissions
from gateway.core.verbs.tasks import Tasks
from gateway.model.api import Steered, SteerRequest, TaskRequest
from gateway.model.codes import Code, Refusal
from gateway.model.questions import Question
from gateway.model.tasks import Steering, Task
from gateway.model.vocabulary import as_text
from protocol import jsontext

_BLANK_BYTES = 1000
_DECISION_SECS = 30  # longer than any link takes


class Steers:
    def __init__(self, config: Config, feeds: Feeds, tasks: Tasks, submissions: Submissions) -> None:
        self._config = config
        self._feeds = feeds
        self._tasks = tasks
        self._submissions = submissions

    async def steer(self, caller: Caller, task_id: str, request: SteerRequest, *, only_joins: bool = False) -> Steered:
        if len(request.input) < _BLANK_BYTES and not as_text(request.input).strip():
            raise Refusal(Code.INVALID_MESSAGE, "input: a steer cannot be empty")
        steered = await self._tasks.get(caller, task_id)
        if steered.steering and steered.has_joined:  # it has no turn but that of the task which it joined
            steered = await self._tasks.get(caller, steered.steering.task)
        if steered.is_own:
            raise Refusal(
                Code.INVALID_MESSAGE, "this task has no agent of its own; steer one of its `children`, if any"
            )
        steer = await self._deliver(caller, steered, request, Steering(steered.id, only_joins=only_joins))
        if steer.has_joined:
            return Steered("joined", await self._tasks.get(caller, steered.id))
        return Steered("queued", steer)

    async def pass_on_reason(self, task: Task, denied: Question) -> None:
        """It is the task's own caller that steers, whoever has answered."""
        if (caller := self._config.caller(task.caller)) and denied.answer:
            text = f"Your request was denied: {denied.text:.500}\nThe reason: {denied.answer.text}"
            request = SteerRequest(jsontext.raw(text), f"reason-{denied.id}"[: self._config.limits.id_chars])
            await self._deliver(caller, task, request, Steering(task.id, question=denied.id))

    async def _deliver(self, caller: Caller, steered: Task, request: SteerRequest, steering: Steering) -> Task:
        order = TaskRequest(
            steered.skill,
            request.input,
            request.id,
            steered.session,
            steered.delegate,
            None if steered.ended else steered.contract,
            on_question=steered.on_question,
            verify=steered.verify,
        )
        arrival = Arrival(
            steering=replace(steering, inherits=not steered.ended),
            hops=steered.hops,
            origin=None if steered.is_candidate else steered.origin,
            is_settled=True,
        )
        steer = await self._submissions.submit(caller, order, arrival)

        async def is_decided() -> bool:
            nonlocal steer
            steer = await self._tasks.get(caller, steer.id)
            return steer.ended or bool(steer.steering and steer.steering.delivery)

        await self._feeds.until(steer.session, is_decided, _DECISION_SECS)
        if steer.steering and steer.steering.delivery is None and (steer.error or not steer.ended):
            what = (
                f"ended: {steer.error.message}" if steer.error else "has yet to be delivered; send it again by its id"
            )
            raise Refusal(Code.INTERRUPTED, f"the steer is stored as task {steer.id}, and {what}")
        return steer
