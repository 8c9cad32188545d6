"""Checking a task's answer, and what follows from the results."""

from collections.abc import AsyncGenerator

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gateway.core.runner.asker import Asker
from gateway.core.workspaces.checks import ProjectChecks
from gateway.core.workspaces.workspaces import Workspaces
from gateway.fairness.threads import parse_aside
from gateway.links.link import Outcome
from gateway.model import answers, clock
from gateway.model.checks import SCHEMA, Check, Verdict, failures_in_words
from gateway.model.codes import Code, failure
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.vocabulary import TEXT, Provenance
from gateway.processes.validators import Validators
from gateway.store.engine.database import Database
from gateway.store.sessions import events, sessions
from gateway.workspaces import review
from protocol import jsontext

_TOLD_CHARS, _ERROR_CHARS = 16_000, 3000


class _TurnEnded(Struct):
    stop_reason: str | None
    provenance: Provenance | None


_TURN_ENDED = Decoder(_TurnEnded)


class Verifier:
    def __init__(
        self, gateway_id: str, database: Database, workspaces: Workspaces, checks: ProjectChecks, validators: Validators
    ) -> None:
        self._gateway_id = gateway_id
        self._database = database
        self._workspaces = workspaces
        self._checks = checks
        self._validators = validators

    async def stored_answer(self, task: Task) -> Outcome:
        data, output = await self._database.read(events.answer_of, task.session, task.id)
        ended = _TURN_ENDED.decode(data)
        return Outcome(
            output=None if output is None else Raw(output), provenance=ended.provenance, stop_reason=ended.stop_reason
        )

    async def results(self, task: Task, output: Raw, asker: Asker) -> AsyncGenerator[tuple[Check, Verdict | None]]:
        """Of the checks that the task has no result of yet, for the files as they are. Raises `Refusal`."""
        assert task.verify
        done, schema = {one.name: one.revision for one in task.checks}, task.verify.schema
        if schema is not None and SCHEMA not in done:
            data = await parse_aside(len(output), lambda: answers.data_in(output, schema))
            found = (
                "it does not end with valid JSON, or with a block of it"
                if data is None
                else await self._validators.misfits(schema, data)
            )
            yield (
                Check(name=SCHEMA, passed=not found, output=found or "", problem=found and "does not fit the answer"),
                None,
            )
        session = await self._database.read(sessions.find, task.session) if task.verify.may_run_commands else None
        if session and session.project and session.workspace:
            project, chosen = await self._checks.chosen(session, task.verify.checks, asker)
            work = await self._checks.work_of(worktree := self._workspaces.worktree(session.workspace))
            for name in chosen:
                if done.get(name) != review.revision_of(work):
                    check, verdict, work = await self._checks.run(name, project, worktree, work, task.id, asker)
                    yield check, verdict

    async def outcome(self, task: Task, answer: Outcome, turn: Turn, why_not_repaired: str | None) -> Outcome:
        """With the verdict of the task's checks."""
        assert task.verify
        output, provenance = output_of(task, answer, turn), answer.provenance or self._own_provenance()
        if not has_passed(task):
            repairs = f", after {task.repairs} repair{'s' * (task.repairs > 1)}" * bool(task.repairs)
            stopped = f", and {why_not_repaired}" if why_not_repaired else ""
            found = failures_in_words(task.checks, _ERROR_CHARS) or "there was none to run"
            error = failure(Code.CHECKS_FAILED, f"the checks failed{repairs}{stopped}: {found}", output)
            return replace(
                answer,
                output=None,
                error=error,
                provenance=replace(provenance, verified=False, verification_status="unverified"),
            )
        if task.verify.schema is not None and answers.agents_members(output):
            output = await parse_aside(len(output), lambda: _with_data(output_of(task, answer, turn), task))
        evidence = (*map(self._evidence, task.checks), *provenance.evidence)
        return replace(
            answer,
            output=output,
            provenance=replace(provenance, verified=True, verification_status="tool_verified", evidence=evidence),
        )

    def _evidence(self, check: Check) -> dict[str, str]:
        """In the form of LDP's `EvidenceRef`."""
        what = f"on revision {check.revision}" if check.revision else "on the answer"
        kind = "json_schema" if check.name == SCHEMA else "check"
        return {"source": check.name, "kind": kind, "summary": f"passed {what}, as run by {self._gateway_id}"}

    def _own_provenance(self) -> Provenance:
        return Provenance(self._gateway_id, payload_mode_used=TEXT, timestamp=clock.now().isoformat())


def has_passed(task: Task) -> bool:
    return bool(task.checks) and all(one.passed for one in task.checks)


def verdict_on(task: Task, outcome: Outcome) -> bool | None:
    """What its end says of its delegate's work, if anything."""
    if outcome.error is None:
        return has_passed(task) or None
    has_failed = outcome.error.code != Code.CANCELLED and not all(one.passed for one in task.checks)
    return False if has_failed else None


def output_of(task: Task, answer: Outcome, turn: Turn) -> Raw:
    if task.is_command:
        lines = [f"{one.name} {one.problem or 'passed'}\n" for one in task.checks]
        return jsontext.raw({"text": "".join(lines), "stop_reason": None})
    return answer.output or jsontext.raw(turn.output(answer.stop_reason))


def repair_message(task: Task) -> str:
    mend = "Find the cause and fix it. Do not weaken the checks."
    if any(one.name == SCHEMA for one in task.checks):
        mend += " End with the whole JSON answer again."
    return f"Your work did not pass its checks. {mend}\n\n{failures_in_words(task.checks, _TOLD_CHARS)}"


def briefing_for(task: Task, turn: Turn, *, is_an_agent: bool, remembers: bool) -> list[str]:
    """`remembers` says that the conversation has had the task before, and is now sent only the failure."""
    assert task.verify
    parts = []
    if task.verify.schema is not None and not remembers and (is_an_agent or turn.repairs):
        schema = jsontext.encode(task.verify.schema).decode()
        parts.append(
            f"End your answer to the task below with JSON that fits this schema.\n<schema>\n{schema}\n</schema>"
        )
    if turn.repairs and not remembers:
        last = turn.repairs[-1]
        parts.append(f"You have answered the task below before:\n<answer>\n{last.answer}\n</answer>\n{last.message}")
    return parts


def _with_data(output: Raw, task: Task) -> Raw:
    return jsontext.raw(
        {**jsontext.fields(output), "data": answers.data_in(output, task.verify.schema if task.verify else None)}
    )
