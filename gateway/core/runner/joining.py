"""A steer's try at joining the turn of another task.

That is an attempt like any other, stored before it is made. So a crash cannot have a steer both join and run.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gateway.background import Signal
from gateway.core.runner import transitions
from gateway.core.runner.journal import Journal
from gateway.core.runner.payloads import Payloads
from gateway.core.runner.waits import Waits
from gateway.links.link import Job, Link, MaybeSent, Outcome
from gateway.model.codes import Code, failure
from gateway.model.events import Kind, NewEvent
from gateway.model.tasks import Delivery, Task
from gateway.model.vocabulary import TEXT, as_text
from gateway.store.engine.database import StoreUnavailable
from gateway.store.tasks.writes import LaneKeys
from protocol import jsontext
from protocol.ids import new_id

_SHOWN_CHARS = 20_000
_NOT_TAKEN = failure(Code.UNSUPPORTED_INPUT, "the turn did not take it")


class OpenTurn(NamedTuple):
    link: Link
    job: Job
    joins: list[Signal]  # for which its end waits
    journal: Journal


class Joining:
    def __init__(
        self, journal: Journal, payloads: Payloads, waits: Waits, lane_keys: LaneKeys, node: str | None
    ) -> None:
        self._journal = journal
        self._payloads = payloads
        self._waits = waits
        self._lane_keys = lane_keys
        self._node = node

    async def decide(self, open_turn: Callable[[], OpenTurn | None]) -> tuple[Outcome, Task] | None:
        """How the steer ends, or None if it is to have a turn of its own."""
        journal, insist = self._journal, self._waits.insist
        input = await insist(partial(self._payloads.load_input, journal.task))
        if (turn := open_turn()) and turn.link.takes_steering and not self._waits.stop:
            started = transitions.started(journal.task, turn.link.conversation, TEXT, self._node, new_id(), False)
            await insist(partial(journal.advance, *started, lane_keys=LaneKeys()))  # the turn has the lane
            turn.joins.append(settled := Signal())
            at_char = turn.job.reporter.turn.text_chars  # now, as its effect can come in before its receipt
            try:
                if await turn.link.steer(turn.job, journal.task.id, input):
                    self._tell(turn, "joined", as_text(input), at_char=at_char)
                    await insist(partial(_store_events, turn.journal))  # a replay of the turn would not bring it back
                    output = jsontext.raw({"joined": turn.job.task.id})
                    return Outcome(output=output), _delivered(journal.task, "joined")
            except MaybeSent as doubt:
                return Outcome(error=doubt.error), journal.task
            finally:
                settled.set()
        task, events = journal.task, list[NewEvent]()
        if task.open_attempt:
            task, events = transitions.requeued(transitions.attempt_failed(task, _NOT_TAKEN, False), journal.turn, None)
        task = _delivered(task, "queued")
        await insist(partial(journal.advance, task, events, lane_keys=self._lane_keys))
        if task.steering and task.steering.only_joins:
            return Outcome(error=_NOT_TAKEN), task
        if turn := open_turn():
            self._tell(turn, "queued", as_text(input))
        return None

    def _tell(self, turn: OpenTurn, delivery: Delivery, text: str, **about: object) -> None:
        task = self._journal.task
        about |= {"question": task.steering.question} if task.steering and task.steering.question else {}
        turn.job.reporter.emit(Kind.STEER, {"id": task.id, "delivery": delivery, "text": text[:_SHOWN_CHARS], **about})


async def _store_events(journal: Journal) -> None:
    if not await journal.flush():
        raise StoreUnavailable("the turn's events cannot be stored")


def _delivered(task: Task, delivery: Delivery) -> Task:
    assert task.steering
    return replace(task, steering=replace(task.steering, delivery=delivery))
