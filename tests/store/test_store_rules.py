"""Any order of the store's verbs, by holders old and new, keeps the guarantees of docs/architecture.md."""

import asyncio
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from msgspec import Raw

from gateway.config.schema import Config, GatewaySettings
from gateway.config.secrets import Secret
from gateway.core.runner import transitions
from gateway.links.link import Outcome
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.events import Kind, event
from gateway.model.questions import Answer, Question
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.states import IllegalMove, QuestionState, TaskState
from gateway.model.tasks import Task
from gateway.model.turn import Turn
from gateway.model.usage import LedgerLine, Usage
from gateway.store.accounting import usage
from gateway.store.admin import open_store
from gateway.store.cluster import claims
from gateway.store.engine.database import Conflict
from gateway.store.sessions import events, sessions
from gateway.store.tasks import questions, tasks, writes

SESSION = SessionRecord(id="s", caller="c", idle_secs=3600, created_at=clock.now())
LINK = Conversation("session/s", 0, "upstream")


async def wipe(sql):
    for table in ("sessions", "tasks", "events", "questions", "usage", "audit"):
        await sql.change(f"DELETE FROM {table}")


def new_task(id, **changes):
    fields = {"caller": "c", "session": "s", "skill": "k", "delegate": "d", "frame": 0, "context": "session"}
    fields |= {"state": TaskState.QUEUED, "payload_mode": "text", "input": Raw(b"1"), "created_at": clock.now()}
    return Task(id=id, **fields | changes)


class Store(RuleBasedStateMachine):
    """A `view` is what some runner believes: a holder, and a task as it was at some time."""

    views = Bundle("views")

    def __init__(self, open_store):
        super().__init__()
        self.loop, self.open_store = asyncio.new_event_loop(), open_store
        self.database = self.loop.run_until_complete(open_store())
        self.holder, self.tasks, self.lanes, self.asked, self.head = "0", {}, {}, {}, 0
        self.write(wipe)
        self.write(sessions.create, SESSION)

    def teardown(self):
        self.loop.run_until_complete(self.database.close())
        self.loop.close()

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
        step = writes.Step(
            holder, task, new_events, writes.LaneKeys(self.lanes[task.id]), used=used, withdraw=task.state != "running"
        )
        lane = self.lanes[task.id]
        rivals = [one for one in self.tasks.values() if one.state == "running" and self.lanes[one.id] == lane]
        if not (legal and self.holds(*view)) or (task.state == "running" and lane and rivals):
            with pytest.raises((writes.FenceLost, IllegalMove, Conflict)):
                self.write(writes.advance, [(before, step)])
            return view
        self.write(writes.advance, [(before, step)])
        if task.ended:
            self.write(writes.advance, [(before, step)])  # the same ending again
        withdrawn = [key for key, (owner, state) in self.asked.items() if (owner, state) == (task.id, "open")]
        self.asked |= dict.fromkeys(withdrawn, (task.id, "withdrawn"))
        self.tasks[task.id], self.head = task, self.head + len(new_events) + len(withdrawn)
        return holder, task

    @rule(target=views, id=st.sampled_from("abcd"), lane=st.sampled_from(["lane", None]))
    def accept(self, id, lane):
        task = new_task(id)
        step = writes.Step(self.holder, task, transitions.accepted(task, task.input), writes.LaneKeys(lane))
        call = writes.accept, [(step, sessions.Entry(SESSION))]
        if id in self.tasks:
            with pytest.raises(writes.AlreadyStored):
                self.write(*call)
        else:
            self.write(*call)
            self.tasks[id], self.lanes[id], self.head = task, lane, self.head + 1
        return self.holder, self.tasks[id]

    @rule(target=views, view=views.filter(lambda view: view[1].state != "running"))
    def start(self, view):
        return self.move(
            view, *transitions.started(view[1], LINK, "text", None, "upstream", False), legal=view[1].state == "queued"
        )

    @rule(target=views, view=views.filter(lambda view: view[1].state == "running"))
    def requeue(self, view):
        unsent = transitions.attempt_failed(view[1], failure(Code.UNAVAILABLE, "down"), sent=False)
        return self.move(view, *transitions.requeued(unsent, Turn(), None), legal=True)

    @rule(target=views, view=views, code=st.sampled_from([None, Code.CANCELLED, Code.INTERRUPTED]))
    def end(self, view, code):
        before, spent = view[1], Usage(total_tokens=1)
        turn = self.read(events.turn_of, "s", before.id)
        task, last = transitions.ended(before, Outcome(error=code and failure(code, "x"), usage=spent), turn)
        legal = before.state == "running" or (before.state == "queued" and code is not None)
        return self.move(view, task, last, legal, transitions.used(task, spent, None))

    @rule(view=views.filter(lambda view: view[1].state == "running"))
    def ask(self, view):
        holder, task = view
        now, key = clock.now(), str(len(self.asked))
        whose = {"caller": "c", "session": "s", "task": task.id, "delegate": "d"}
        question = Question(id=key, kind="input", text="?", created_at=now, expires_at=now + timedelta(1), **whose)
        step = writes.Step(holder, task, [event(Kind.TOOL_CALL, {"id": key}), event(Kind.QUESTION_OPENED, question)])
        if self.holds(*view):
            self.write(writes.checkpoint, step)
            self.asked[key], self.head = (task.id, "open"), self.head + 2
        else:
            with pytest.raises(writes.FenceLost):
                self.write(writes.checkpoint, step)

    @rule(key=st.sampled_from("012"))
    def answer(self, key):
        owner, state = self.asked.get(key, (None, None))
        if (question := self.read(questions.find, key)) is None:
            return
        _, won = self.write(questions.close, question, QuestionState.ANSWERED, Answer("allow"), "someone")
        assert won == (state == "open")
        if won:
            self.asked[key], self.head = (owner, "answered"), self.head + 1

    @rule(ready=st.integers(0, 2))
    def restart(self, ready):
        if ready == 0:  # rarely, or no view would stay current for long
            self.loop.run_until_complete(self.database.close())
            self.database, self.holder = self.loop.run_until_complete(self.open_store()), str(int(self.holder) + 1)
            left = self.write(claims.adopt_all, self.holder)
            assert [claim.task.id for claim in left] == [task.id for task in self.tasks.values() if not task.ended]

    @invariant()
    def all_that_was_acknowledged_is_stored_and_nothing_else(self):
        log = self.read(events.after, SESSION.key, 0, 1000).events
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


@pytest.fixture(params=["sqlite", "postgres"])
def open_database(request, tmp_path):
    url = Secret(request.getfixturevalue("postgres").new_database()) if request.param == "postgres" else None
    config = Config(gateway=GatewaySettings(state_dir=tmp_path, database=url, node="n"))

    async def opened():
        return (await open_store(config))[0]

    return opened


@pytest.fixture
async def database(open_database):
    opened = await open_database()
    await opened.write(sessions.create, SESSION)
    yield opened
    await opened.close()


def accept(database, task):
    return database.write_together(
        writes.accept, (writes.Step("h", task, transitions.accepted(task, task.input)), sessions.Entry(SESSION))
    )


@pytest.mark.slow
def test_any_order_of_verbs(request, open_database):
    runs = 6 if "postgres" in request.node.name else 50  # its invariant takes a round trip for each statement
    run_state_machine_as_test(
        lambda: Store(open_database), settings=settings(max_examples=runs, stateful_step_count=40)
    )


async def test_one_bad_write_does_not_spoil_its_group(database):
    results = await asyncio.gather(*(accept(database, new_task(id)) for id in "abcbdaef"), return_exceptions=True)
    assert [index for index, result in enumerate(results) if result] == [3, 5]
    log = (await database.read(events.after, SESSION.key, 0, 100)).events
    assert [(entry.seq, entry.task) for entry in log] == list(enumerate("abcdef", 1))


async def test_tasks_that_end_together_each_get_their_own_ending_unless_one_has_lost_its_fence(database):
    queued = [new_task(f"t{n}") for n in range(70)]
    await asyncio.gather(*(accept(database, task) for task in queued))

    def end(task, holder="h"):
        ended, last = transitions.ended(task, Outcome(error=failure(Code.CANCELLED, task.id)), Turn())
        return database.write_together(writes.advance, (task, writes.Step(holder, ended, last)))

    await asyncio.gather(*map(end, queued[:67]))
    results = await asyncio.gather(end(queued[67]), end(queued[68], "stale"), end(queued[69]), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), writes.FenceLost, type(None)]
    log = (await database.read(events.after, SESSION.key, 0, 1000)).events
    assert [entry.seq for entry in log] == list(range(1, 140))
    for task in (*queued[:68], queued[69]):
        assert await database.read(events.span_of, "s", task.id) == tuple(e.seq for e in log if e.task == task.id)
        assert (await database.read(tasks.find, "c", task.id)).error.message == task.id


async def test_any_text_and_any_figure_comes_back_as_it_went_in(database):
    for text in ("\0", "a\0b\ufffe0\ufffe", "\U0010ffff ? $1 '"):
        task = new_task(text, delegate=text, input=Raw(b'["\\u0000\\ud800",1e999,123456789012345678901234567890]'))
        await accept(database, task)
        assert await database.read(tasks.find, "c", text) == task
        line = LedgerLine("c", text, text, None, Usage(total_tokens=2**62, cost_usd=1e300))
        await database.write(usage.record, task, line, clock.now())
        assert await database.read(usage.ledger, {"delegate": text}, None) == [line]
    assert (await database.read(usage.of_session, "s")).total_tokens == 3 * 2**62
