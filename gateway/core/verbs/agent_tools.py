"""What an agent can do through the gateway. Each verb acts for the task that the agent is running."""

import asyncio
import hashlib
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.config.schema import Caller, Config
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.core.runner.questions import QuestionDesk, how_closed
from gateway.core.runner.run import Run
from gateway.core.verbs.forks import Forks
from gateway.core.verbs.sessions import Sessions
from gateway.core.verbs.submissions import Arrival, Submissions
from gateway.core.verbs.tasks import Tasks
from gateway.links.link import Delegate
from gateway.model.api import ContinueRequest, TaskRequest
from gateway.model.codes import Code, Refusal
from gateway.model.history import output_text
from gateway.model.questions import Ask, Question
from gateway.model.states import QuestionState, TaskState
from gateway.model.tasks import Origin, Task, scope_of
from gateway.store.engine.database import Database
from gateway.store.sessions.sessions import Entry
from gateway.store.tasks import questions
from protocol import jsontext


class AgentTools:
    def __init__(
        self,
        config: Config,
        database: Database,
        desk: QuestionDesk,
        delegates: Delegates,
        sessions: Sessions,
        tasks: Tasks,
        submissions: Submissions,
        forks: Forks,
        runs: ActiveRuns,
    ) -> None:
        self._config = config
        self._database = database
        self._desk = desk
        self._delegates = delegates
        self._sessions = sessions
        self._tasks = tasks
        self._submissions = submissions
        self._forks = forks
        self._runs = runs
        self._limits = config.limits
        self._delegating: list[Run] = []  # whose children are being stored

    def running(self, delegate: str, scope: str) -> Run:
        for run in self._runs.all():
            if (run.task.state, run.task.delegate) == (TaskState.RUNNING, delegate) and scope_of(run.task) == scope:
                return run
        raise Refusal(Code.FORBIDDEN, "these tools work only during a task of this session")

    async def ask_human(
        self, run: Run, text: str, options: list[str], question_id: str | None, key: str
    ) -> dict[str, Any]:
        """A person may outlast the agent's patience with a tool, so this can return early and be called again."""
        if not question_id and (rule := run.reporter.refuse_to_ask(Ask(kind="input", text=text))):
            return {"status": "unanswered", "reason": f"nobody may be asked ({rule})"}
        question = await self._question(run, text, options, question_id, key)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.tool_wait_secs):
                question = await self._desk.until_closed(question, expires=False)
        if question.state == QuestionState.OPEN:
            return {"status": "pending", "question_id": question.id, "next": "call ask_human with this question_id"}
        if question.answer and question.answer.values:
            return {"status": "answered", "question_id": question.id, "answer": question.answer.values.get("answer")}
        return {"status": "unanswered", "question_id": question.id, "reason": f"it was {how_closed(question)}"}

    async def continue_as(self, run: Run, seed: str, prompt: str) -> dict[str, Any]:
        if (task := run.task).is_candidate:
            raise Refusal(Code.FORBIDDEN, "this turn's result is compared with others', so finish the work in it")
        depth, count = (task.origin.depth, task.origin.continuations + 1) if task.origin else (0, 1)
        if count > self._limits.continuations:
            raise Refusal(Code.LOOP_DETECTED, f"this work has continued {count - 1} times (limits.continuations)")
        # Made from the task's id, so that a second call starts no second frame.
        once = "continue-" + hashlib.sha256(task.id.encode()).hexdigest()[:24]
        request = ContinueRequest(jsontext.raw(prompt), seed, once, task.skill)
        origin = Origin(task.id, "continue_as", depth, count)
        following = await self._forks.continue_(
            self._caller(task),
            task.session,
            request,
            task.delegate,
            origin,
            run.traceparent,
            replace(task, contract=run.contract_after),
        )
        run.reporter.note_child(following)
        return {"status": "scheduled", "frame": following.frame, "next": "end your turn now; the work goes on there"}

    async def delegate(self, run: Run, order: TaskRequest | None, task_id: str | None) -> dict[str, Any]:
        caller = self._caller(run.task)
        child = await (self._start_child(run, caller, order) if order else self._tasks.get(caller, task_id or ""))
        if child.origin is None or child.origin.task != run.task.id:
            raise Refusal(Code.TASK_NOT_FOUND, f"this task has no child {child.id!r}")
        with run.reporter.waiting():
            child = await self._tasks.with_result(await self._tasks.wait(child, self._limits.tool_wait_secs))
        if not child.ended:
            return {"status": "pending", "task_id": child.id, "next": "call delegate with this task_id"}
        error = child.error and f"{child.error.code}: {child.error.message}"
        output = output_text(None if child.result is None else jsontext.raw(child.result))
        return {
            "status": child.state,
            "task_id": child.id,
            "output": output,
            "error": error,
            "warnings": child.warnings,
        }

    async def _question(self, run: Run, text: str, options: list[str], question_id: str | None, key: str) -> Question:
        if question_id:
            question = run.reporter.open_questions.get(question_id)
            question = question or await self._database.read(questions.find, question_id)
            if question is None or question.session != run.task.session:
                raise Refusal(Code.QUESTION_NOT_FOUND, "this session has no such question")
            return question
        if not text.strip():
            raise Refusal(Code.INVALID_MESSAGE, "give a question, or the question_id of a pending one")
        if same := [question for question in run.reporter.open_questions.values() if question.text == text]:
            return same[0]
        field = {"type": "string", **({"enum": options} if options else {})}
        schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
        return run.reporter.ask_aside(Ask(kind="input", text=text, schema=schema), key)

    async def _start_child(self, run: Run, caller: Caller, order: TaskRequest) -> Task:
        if order.id in run.reporter.turn.children:  # the call is a repeat, after a restart
            return await self._tasks.get(caller, order.id or "")
        parent, session = run.task, self._sessions.draft(caller, title=f"for task {run.task.id}")
        depth = (parent.origin.depth if parent.origin else 0) + 1
        if parent.contract and parent.contract.policy.max_delegation_depth == 0:
            raise Refusal(Code.FORBIDDEN, "the contract's max_delegation_depth allows no further delegation")
        chosen, _ = await self._delegates.choose(order.skill, order.delegate, session, parent.hops)
        self._refuse_deadlock(run, chosen)
        if chosen.traits.takes_process:
            # In a conversation of its own, or it could queue behind its parent.
            session = self._sessions.draft(caller, title=session.title, own_context=True)

        async def enter(cached: bool) -> Entry:
            return Entry(session, new=True)

        pinned = TaskRequest(
            order.skill,
            order.input,
            order.id,
            delegate=chosen.name,
            contract=await run.contract_left(),
            on_question=parent.on_question,
        )
        arrival = Arrival(origin=Origin(parent.id, "delegate", depth), hops=parent.hops, traceparent=run.traceparent)
        self._delegating.append(run)
        try:
            child = await self._submissions.submit(caller, pinned, arrival, enter)
        finally:
            self._delegating.remove(run)
        run.reporter.note_child(child)
        return child

    def _refuse_deadlock(self, run: Run, chosen: Delegate) -> None:
        """A child must not need what only tasks that wait for children hold."""
        children = [one.task for one in self._runs.all() if one.task.origin and one.task.origin.tool == "delegate"]
        parents = {self._runs.get(child.caller, child.origin.task) for child in children if child.origin}
        waiting = [one.task for one in {*parents, *self._delegating, run} if one]
        if sum(task.delegate == chosen.name for task in waiting) >= chosen.max_concurrent:
            problem = f"every task that {chosen.name} may run at once would wait for another (max_concurrent)"
        elif not chosen.traits.takes_process:
            return
        elif len(waiting) >= self._limits.agent_processes:
            problem = "every agent process would wait for another (limits.agent_processes)"
        elif sum(task.caller == run.task.caller for task in waiting) >= self._config.agents_per_caller:
            problem = "every agent process of this caller would wait for another (limits.agents_per_caller)"
        else:
            return
        raise Refusal(Code.RATE_LIMITED, problem)

    def _caller(self, task: Task) -> Caller:
        if (caller := self._config.caller(task.caller)) is None:
            raise Refusal(Code.FORBIDDEN, f"the caller {task.caller} is no longer configured")
        return caller
