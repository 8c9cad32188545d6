"""Any order of the store's verbs, by holders old and new, keeps the guarantees of docs/architecture.md."""

import asyncio
import shutil
import sqlite3
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule
from msgspec import Raw

from gateway.core import moves
from gateway.links.link import Outcome
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.events import Kind, event
from gateway.model.questions import Answer, Question
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.states import IllegalMove, QuestionState, TaskState
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.usage import Usage
from gateway.store import events, questions, sessions, tasks, usage
from gateway.store.sqlite import SqliteDatabase

SESSION = SessionRecord(id="s", caller="c", origin="api", idle_secs=3600, created_at=clock.now())
LINK = Conversation("session/s", 0, "upstream")


class Store(RuleBasedStateMachine):
    """A `view` is what some runner believes: a holder, and a task as it was at some time."""

    views = Bundle("views")

    def __init__(self):
        super().__init__()
        self.folder, self.loop = Path(mkdtemp()), asyncio.new_event_loop()
        self.database = SqliteDatabase(self.folder / "store.db")
        self.holder, self.tasks, self.lanes, self.asked, self.head = "0", {}, {}, {}, 0
        self.write(sessions.create, SESSION)

    def teardown(self):
        self.loop.run_until_complete(self.database.close())
        self.loop.close()
        shutil.rmtree(self.folder)

    def write(self, *call):
        async def commit():
            return await self.database.write(*call)

        return self.loop.run_until_complete(commit())

    def read(self, *call):
        async def fetch():
            return await self.database.read(*call)

        return self.loop.run_until_complete(fetch())

    def holds(self, holder, task):
        now = self.tasks[task.id]
        return (holder, task.state, len(task.attempts)) == (self.holder, now.state, len(now.attempts)) and not now.ended

    def move(self, view, task, new_events, legal, used=None):
        holder, before = view
        step = tasks.Step(holder, task, new_events, self.lanes[task.id], used=used, withdraw=task.state != "running")
        rivals = [one for one in self.tasks.values() if one.state == "running" and self.lanes[one.id] == step.lane]
        if not (legal and self.holds(*view)) or (task.state == "running" and step.lane and rivals):
            with pytest.raises((tasks.FenceLost, IllegalMove, sqlite3.IntegrityError)):
                self.write(tasks.advance, before, step)
            return view
        self.write(tasks.advance, before, step)
        if task.ended:
            self.write(tasks.advance, before, step)  # the same ending again
        withdrawn = [key for key, (owner, state) in self.asked.items() if (owner, state) == (task.id, "open")]
        self.asked |= dict.fromkeys(withdrawn, (task.id, "withdrawn"))
        self.tasks[task.id], self.head = task, self.head + len(new_events) + len(withdrawn)
        return holder, task

    @rule(target=views, id=st.sampled_from("abcd"), lane=st.sampled_from(["lane", None]))
    def accept(self, id, lane):
        fields = {"caller": "c", "session": "s", "skill": "k", "delegate": "d", "frame": 0, "context": "session"}
        task = Task(
            id=id, state=TaskState.QUEUED, payload_mode="text", input=Raw(b"1"), created_at=clock.now(), **fields
        )
        call = (
            tasks.accept,
            tasks.Step(self.holder, task, [event(Kind.TASK_ACCEPTED, {})], lane),
            sessions.Entry(SESSION),
        )
        if id in self.tasks:
            with pytest.raises(tasks.AlreadyStored):
                self.write(*call)
        else:
            self.write(*call)
            self.tasks[id], self.lanes[id], self.head = task, lane, self.head + 1
        return self.holder, self.tasks[id]

    @rule(target=views, view=views.filter(lambda view: view[1].state != "running"))
    def start(self, view):
        return self.move(view, *moves.started(view[1], LINK), legal=view[1].state == "queued")

    @rule(target=views, view=views.filter(lambda view: view[1].state == "running"))
    def requeue(self, view):
        unsent = moves.attempt_failed(view[1], failure(Code.UNAVAILABLE, "down"), sent=False)
        return self.move(view, *moves.requeued(unsent, Turn(), None), legal=True)

    @rule(target=views, view=views, code=st.sampled_from([None, Code.CANCELLED, Code.INTERRUPTED]))
    def end(self, view, code):
        before, spent = view[1], Usage(total_tokens=1)
        turn = self.read(events.turn_of, "s", before.id)
        task, last = moves.ended(before, Outcome(error=code and failure(code, "x"), usage=spent), turn)
        legal = before.state == "running" or (before.state == "queued" and code is not None)
        return self.move(view, task, last, legal, moves.used(task, spent, None))

    @rule(view=views.filter(lambda view: view[1].state == "running"))
    def ask(self, view):
        holder, task = view
        now, key = clock.now(), str(len(self.asked))
        whose = {"caller": "c", "session": "s", "task": task.id, "delegate": "d"}
        question = Question(id=key, kind="input", text="?", created_at=now, expires_at=now + timedelta(1), **whose)
        step = tasks.Step(holder, task, [event(Kind.TOOL_CALL, {"id": key}), event(Kind.QUESTION_OPENED, question)])
        if self.holds(*view):
            self.write(tasks.checkpoint, step)
            self.asked[key], self.head = (task.id, "open"), self.head + 2
        else:
            with pytest.raises(tasks.FenceLost):
                self.write(tasks.checkpoint, step)

    @rule(key=st.sampled_from("012"))
    def answer(self, key):
        owner, state = self.asked.get(key, (None, None))
        _, won = self.write(questions.close, key, QuestionState.ANSWERED, Answer("allow"), "someone")
        assert won == (state == "open")
        if won:
            self.asked[key], self.head = (owner, "answered"), self.head + 1

    @rule(ready=st.integers(0, 2))
    def restart(self, ready):
        if ready == 0:  # rarely, or no view would stay current for long
            self.loop.run_until_complete(self.database.close())
            self.database, self.holder = SqliteDatabase(self.folder / "store.db"), str(int(self.holder) + 1)
            left = self.write(tasks.adopt, self.holder)
            assert [task.id for task, _ in left] == [task.id for task in self.tasks.values() if not task.ended]

    @invariant()
    def all_that_was_acknowledged_is_stored_and_nothing_else(self):
        log = self.read(events.after, "s", 0, 1000).events
        assert [entry.seq for entry in log] == list(range(1, self.head + 1))
        assert {key: self.read(questions.find, key).state for key in self.asked} == {
            key: state for key, (_, state) in self.asked.items()
        }
        ended = [task for task in self.tasks.values() if task.ended]
        assert self.read(usage.of_session, "s") == (Usage(total_tokens=len(ended)) if ended else None)
        for task in self.tasks.values():
            assert self.read(tasks.find, "c", task.id) == task
            assert sum(attempt.sent for attempt in task.attempts) <= 1
        for task in ended:
            kinds = [entry.kind for entry in log if entry.task == task.id]
            assert kinds.index("task_ended") == len(kinds) - 1
            assert not self.read(events.turn_of, "s", task.id).open_tool_calls()


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=60, stateful_step_count=40)
