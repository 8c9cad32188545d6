"""A task with candidates. Its children are all that it stores, so after a restart it goes on from what they show."""

import asyncio
import hashlib
from contextlib import suppress

from msgspec import Raw
from msgspec.structs import asdict, replace

from gateway.background import to_the_end
from gateway.config.schema import Config
from gateway.core.dispatch.own import OwnWork
from gateway.core.feeds import Feeds
from gateway.core.runner.active import ActiveRuns
from gateway.core.verbs.forks import Forks
from gateway.core.verbs.lifecycle import Lifecycle
from gateway.core.verbs.submissions import Arrival, Submissions
from gateway.links.link import Job, NotSent, Outcome
from gateway.model import clock
from gateway.model.api import TaskRequest
from gateway.model.codes import NEVER_STARTED, Code, Refusal, failure
from gateway.model.events import Kind
from gateway.model.questions import Question
from gateway.model.states import QuestionState, TaskState
from gateway.model.tasks import Origin, Task
from gateway.model.vocabulary import TEXT, Contract, Failure, Provenance
from gateway.routing import contracts
from gateway.store.engine.database import RETRY_SECS, Database, Sql, StoreUnavailable
from gateway.store.tasks import attachments, children, questions, stop_requests, tasks
from protocol import jsontext

_LOOK_SECS = 0.5  # for its children's questions
_PASSING = (Code.UNAVAILABLE, Code.NODE_AWAY)
_OF_TERMS = (Code.BUDGET_EXCEEDED, Code.DEADLINE_EXCEEDED, Code.CONTRACT_VIOLATED)
_BEATEN = failure(Code.CANCELLED, "another candidate has won")


class CandidateRuns(OwnWork):
    def __init__(
        self,
        config: Config,
        gateway_id: str,
        database: Database,
        feeds: Feeds,
        runs: ActiveRuns,
        submissions: Submissions,
        forks: Forks,
        lifecycle: Lifecycle,
    ) -> None:
        self._config = config
        self._gateway_id = gateway_id
        self._database = database
        self._feeds = feeds
        self._runs = runs
        self._submissions = submissions
        self._forks = forks
        self._lifecycle = lifecycle

    async def run(self, job: Job) -> Outcome:
        unstarted, asked, give_up_at = dict[str, Failure](), set[str](), dict[str, float]()
        while True:
            change = self._feeds.next_change(children.topic_for(job.task.caller, job.task.id))
            try:
                if outcome := await self._step(job, unstarted, asked, give_up_at):
                    return outcome
            except (StoreUnavailable, NotSent):
                await asyncio.sleep(RETRY_SECS)
            await change.wait(_LOOK_SECS)

    async def stop(self, job: Job, reason: Failure) -> Outcome:
        self._runs.cancel_descendants(job.task, reason)
        with suppress(StoreUnavailable):  # its end asks them again
            winner = _winner(job.task, await self._database.read(children.of, job.task))
            await self._stop_children(job.task, reason)
            if winner:  # only the others were still being waited for
                return await self._result_of(job, winner)
        return Outcome(error=reason, stopped=True)

    async def _step(
        self, job: Job, unstarted: dict[str, Failure], asked: set[str], give_up_at: dict[str, float]
    ) -> Outcome | None:
        """`unstarted` are the children that were refused, and `asked` their open questions.

        `give_up_at` has those that wait for room on the disk.
        """
        parent = job.task
        assert parent.candidates
        planned = {_child_id(parent, number): name for number, name in enumerate(parent.candidates.delegates, 1)}
        found = [one for one in await self._database.read(children.of, parent) if one.id in planned]
        for child in found:
            job.reporter.note_child(child)
        await self._pass_on_questions(job, found, asked)
        in_turn, is_running = parent.candidates.run == "in_turn", not all(one.ended for one in found)
        if winner := _winner(parent, found):
            await self._stop_children(parent, _BEATEN)
            return await self._result_of(job, winner)
        waiting = [id for id in planned if id not in unstarted and all(one.id != id for one in found)]
        for id in waiting[: int(not is_running)] if in_turn else waiting:
            spent = await self._database.read(children.spent_by, parent)
            if found and in_turn and (error := contracts.used_up(parent.contract, clock.now(), spent)):
                return Outcome(
                    error=replace(error, message=f"{error.message}, so {planned[id]} was not tried; {_in_words(found)}")
                )
            try:
                contract = parent.contract and contracts.left_after(parent.contract, spent)
                job.reporter.note_child(await to_the_end(self._start(job, id, planned[id], contract)))
            except Refusal as refusal:
                if refusal.code in _PASSING:
                    return None
                if refusal.code is Code.WORKSPACE_FAILED and refusal.retry_after is not None:
                    now = asyncio.get_running_loop().time()
                    if now < give_up_at.setdefault(id, now + self._config.limits.retry_secs):
                        return None
                unstarted[id] = failure(refusal.code, f"{planned[id]} could not be tried: {refusal.detail}")
                job.reporter.warn("CANDIDATE_NOT_TRIED", unstarted[id].message)
        if waiting or is_running:
            return None
        was_cut_short = any(one.error and one.error.code in _OF_TERMS for one in found)
        spent = await self._database.read(children.spent_by, parent)
        cause = contracts.used_up(parent.contract, clock.now(), spent) if was_cut_short else None
        return self._without_a_winner(found, list(unstarted.values()), cause)

    async def _start(self, job: Job, id: str, delegate: str, contract: Contract | None) -> Task:
        parent = job.task
        if (caller := self._config.caller(parent.caller)) is None:
            raise Refusal(Code.FORBIDDEN, f"the caller {parent.caller} is no longer configured")
        input, files = await job.reporter.input(), await job.reporter.files()
        await self._forks.for_candidate(caller, parent, id, delegate)
        request = TaskRequest(
            parent.skill,
            input,
            id,
            id,
            delegate,
            contract,
            attachments=[file.packed() for file in files],
            options=parent.options,
            on_question=parent.on_question,
            verify=parent.verify,
        )
        arrival = Arrival(
            payload_mode=parent.payload_mode,
            origin=Origin(parent.id, "candidate", parent.origin.depth if parent.origin else 0),
            hops=parent.hops,
            traceparent=job.traceparent,
            tried_options=parent.tried_options,
            is_settled=True,
        )
        try:
            return await self._submissions.submit(caller, request, arrival)
        except Refusal as refusal:
            if refusal.code not in _PASSING:
                with suppress(Refusal):
                    await self._lifecycle.close(caller, id, force=True)
            raise
        finally:
            job.reporter.input_sent()

    async def _pass_on_questions(self, job: Job, found: list[Task], asked: set[str]) -> None:
        """Into the parent's log, which is the one that its caller follows."""
        for question in await self._database.read(_questions_of, found, asked):
            if question.state != QuestionState.OPEN:
                asked.discard(question.id)
                closed = {name: getattr(question, name) for name in ("id", "state", "answer", "answered_by")}
                job.reporter.emit(Kind.QUESTION_CLOSED, closed)
            elif question.id not in asked:
                asked.add(question.id)
                if question.id not in job.reporter.turn.questions:
                    job.reporter.emit(Kind.QUESTION_OPENED, asdict(question))

    async def _stop_children(self, parent: Task, reason: Failure) -> None:
        """It waits for them, so that the parent's usage is whole."""

        async def have_ended() -> bool:
            return all(one.ended for one in await self._database.read(children.of, parent))

        await self._database.write(stop_requests.stop_children, parent, reason)
        topic = children.topic_for(parent.caller, parent.id)
        await self._feeds.until(topic, have_ended, self._config.limits.cancel_secs + 1)

    async def _result_of(self, job: Job, winner: Task) -> Outcome:
        whole = await self._database.read(tasks.find, winner.caller, winner.id)
        assert whole
        made = [
            one for one in winner.attachments if one.direction == "output" and one not in job.reporter.turn.attachments
        ]
        for file in await self._database.read(attachments.load, winner, made):
            job.reporter.attach(file)
        for warning in winner.warnings:
            job.reporter.warn("CANDIDATE_WARNED", warning)
        return Outcome(output=whole.output, provenance=winner.provenance, winner=winner)

    def _without_a_winner(self, found: list[Task], unstarted: list[Failure], cause: Failure | None) -> Outcome:
        said = "\n".join(filter(None, [_in_words(found), *(one.message for one in unstarted)]))
        if any(one.state == TaskState.COMPLETED for one in found):  # there was nothing to verify
            listed = [
                {"task": one.id, "session": one.session, "delegate": one.delegate, "state": one.state} for one in found
            ]
            output: Raw = jsontext.raw({"text": said, "stop_reason": None, "candidates": listed})
            provenance = Provenance(self._gateway_id, payload_mode_used=TEXT, timestamp=clock.now().isoformat())
            return Outcome(output=output, provenance=provenance)
        errors = [*unstarted, *(one.error for one in found if one.error)]
        error = cause or next((one for one in errors if one.code == Code.CHECKS_FAILED), errors[-1])
        if error.code in (Code.CANCELLED, *NEVER_STARTED):  # neither is true of the parent
            error = failure(Code.DELEGATE_FAILED, "")
        message = f"no candidate succeeded{f', and {cause.message}' if cause else ''}:\n{said}"
        return Outcome(error=replace(error, message=message, retryable=False))


def _winner(parent: Task, found: list[Task]) -> Task | None:
    assert parent.candidates
    done = [one for one in found if one.state == TaskState.COMPLETED]
    is_a_contest = parent.verify or parent.candidates.run == "in_turn"
    return min(done, key=lambda one: one.ended_at or one.created_at) if done and is_a_contest else None


def _child_id(parent: Task, number: int) -> str:
    """Also its session's."""
    digest = hashlib.sha256(f"{parent.caller}\n{parent.id}\n{parent.created_at.timestamp()}".encode()).hexdigest()
    return f"{digest[:20]}-candidate-{number}"


def _in_words(found: list[Task]) -> str:
    def ending(child: Task) -> str:
        said = " ".join(child.error.message[:300].split()) if child.error else ""
        return f"{child.error.code}: {said}" if child.error else child.state

    return "\n".join(f"{one.delegate}, in session {one.session}: {ending(one)}" for one in found)


async def _questions_of(sql: Sql, found: list[Task], asked: set[str]) -> list[Question]:
    """Those that are open, and those that were."""
    now = [question for one in found for question in await questions.oldest_open(sql, one.session, one.id)]
    closed = [await questions.find(sql, id) for id in asked - {one.id for one in now}]
    return [*now, *filter(None, closed)]
