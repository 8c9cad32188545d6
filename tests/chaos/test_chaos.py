"""The short form of `python -m tests.chaos`, and proof that its checker can fail."""

import asyncio
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from copy import deepcopy

import pytest

from gateway.processes.sandbox.confine import why_impossible
from tests.chaos.agents import prompt
from tests.chaos.checker import RULES, violations
from tests.chaos.clients import Surprise
from tests.chaos.evidence import gather
from tests.chaos.storm import Storm
from tests.chaos.world import World
from tests.conftest import skip_for
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(autouse=True)
def bubblewrap():
    skip_for(why_impossible())


async def test_every_rule_holds_through_kills_and_each_lesser_fault(tmp_path):
    async with World.open(tmp_path, seed=1) as world:
        await Storm(world, seed=1).rage(kills=5, faults_per_life=3)
        evidence = await gather(world)
    assert violations(evidence) == {}
    tally = world.tally + evidence.tally()
    work = "tasks accepted over A2A", "turns ended well", "turns in a sandbox", "merges", "events watched"
    faults = "requests cut off", "pauses", "locks that had requests refused"
    for sign_of_life in (*work, *faults, f"full disks that stopped the store ({world.disk.name})"):
        assert tally[sign_of_life], tally


async def test_each_rule_fails_when_it_is_broken(tmp_path):
    async with World.open(tmp_path, seed=1, mount=False) as world:
        [gateway], clients, jobs, state = world.nodes, world.clients, world.jobs, world.disk.path / "node-0/state"

        async def relay(id, plan, skill="relay"):
            await clients.run(id, skill, {"id": id, "plan": plan, "secs": 0.2})

        answering = asyncio.create_task(clients.answer_questions())
        work = {"merged": jobs.merge, "pushed": jobs.check_and_push, "raced": jobs.race, "steered": jobs.steer}
        work |= {"fetched": jobs.fetch, "called": jobs.call_over_a2a}
        await asyncio.gather(*(job(id, random.Random(1)) for id, job in work.items()))
        answering.cancel()
        await relay("cut", "hang_up")
        await relay("answered", "answer")
        await relay("rejoined", "hang_up_once_named", "research")
        sound = await gather(world)
        assert violations(sound) == {}
        for rule, words, forge in FORGERIES:
            forge(forged := deepcopy(sound))
            assert words in " ".join(violations(forged).get(rule, ())), (rule, words)

        shutil.copytree(state, tmp_path / "older")
        gateway.config["delegates"]["remote"]["idempotent"] = True
        await gateway.start()
        await relay("repeated", "hang_up")
        assert violations(await gather(world)) == {"no_task_runs_twice": ["repeated began 3 times"]}

        shutil.rmtree(state)
        shutil.copytree(tmp_path / "older", state)
        with closing(sqlite3.connect(state / "gateway.db")) as store, store:
            store.execute("DELETE FROM events WHERE seq = 2")
        world.ledger.path.write_text(world.ledger.path.read_text().replace("answered finished ", "answered finished x"))
        world.ledger.note("merged", "told", "allow")
        world.ledger.note("merged", "said", b"more".hex())
        world.repositories[0].git("reset", "HEAD~")
        world.repositories[0].git("branch", "session/forgotten")
        world.remote.git("branch", "--force", "pushed", "main")
        world.a2a_agent.forgets = True
        gateway.config["limits"]["detached_secs"] = 0
        gateway.config["delegates"]["boxed"]["sandbox"] = False
        await gateway.start()
        await relay("forgotten", "hang_up_once_named", "research")
        unkept = await gateway.submit(prompt("unkept", "talk", 3600), id="unkept", delegate="boxed")
        await until(lambda: gateway.said(unkept["session"], "0"))
        await gateway.restart()
        with pytest.raises(Surprise, match="NO_DELEGATE"):
            await clients.run("impossible", "no such skill", 1)
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, cwd=tmp_path) as stray:
            found = violations(await gather(world, stray_secs=0))
            stray.kill()
    assert {*found, *(rule for rule, _, _ in FORGERIES)} == {rule.__name__ for rule in RULES}
    assert found["no_acknowledged_task_is_lost"] == ["repeated is not stored"]
    assert [line.split(":")[0] for line in found["no_turn_ends_with_the_gateway"]] == ["unkept ended INTERRUPTED"]
    assert "merged" in {line.split()[0] for line in found["texts_are_what_agents_sent"]}
    assert found["the_sandbox_holds"] == ["unkept ran outside its sandbox"]
    assert [line.split(":")[0] for line in found["named_a2a_tasks_are_rejoined"]] == ["forgotten was given up"]
    assert "session merged has a gap" in found["logs_are_whole"]
    assert "the merge of merged is gone" in found["merged_work_is_there_once"]
    assert "session/forgotten is left after a prune" in found["the_repository_is_left_tidy"]
    assert found["pushed_work_is_there_once"][0].startswith("pushed was pushed as")
    assert [line.split()[0] for line in found["no_process_strays"]] == [str(stray.pid)]


def noted(id, fact, *values):
    return lambda evidence: evidence.ledger[id][fact].extend(values)


def stored(id, **fields):
    return lambda evidence: evidence.tasks[id].update(fields)


def replied(*reply):
    return lambda evidence: evidence.told.over_a2a["called"].append((reply[0] or _called(evidence), *reply[1:]))


def _called(evidence):
    return evidence.told.over_a2a["called"][0][0]


def failed_after_push(evidence):
    [task] = [task for task in evidence.tasks.values() if task["skill"] == "after_push"]
    task["error"] = {"code": "DELEGATE_FAILED", "retryable": False}


def shown_again(evidence):
    event = {"seq": 0, "task": "steered", "kind": "steer", "data": {"id": "steered-steer", "delivery": "joined"}}
    evidence.logs["steered"].append(event)


# What no setting makes a gateway do is forged in the evidence: the rule, some of its words, and the forgery.
FORGERIES = [
    ("steers_arrive_as_told", "and its agent took it into", noted("steered-steer", "joined", "steered")),
    ("steers_arrive_as_told", "and the log has it join", shown_again),
    ("steers_arrive_as_told", "and later None", stored("steered-steer", steering={"task": "steered"})),
    ("steers_arrive_as_told", "never delivered", stored("steered-steer", steering={"task": "steered"})),
    ("checks_say_what_they_found", "and they exited with", noted("pushed", "checked", "1")),
    ("checks_say_what_they_found", "tells of 2 repairs", stored("pushed", repairs=2)),
    ("checks_say_what_they_found", "was repaired", noted("pushed", "repaired", "agent", "agent")),
    ("a_race_has_one_winner", "lists []", stored("raced", children=[])),
    ("a_race_has_one_winner", "gave up", stored("raced", error={"code": "INTERRUPTED", "retryable": False})),
    ("a_race_has_one_winner", "and its candidates", stored("raced", output={"text": "another"})),
    ("a2a_messages_keep_their_task", "several tasks", replied("another", "WORKING", None)),
    ("a2a_messages_keep_their_task", "and is stored as", replied(None, "COMPLETED", "another")),
    ("the_sandbox_holds", "reached", noted("fetched", "reached", "fetched.invalid")),
    ("the_sandbox_holds", "after 1 questions", noted("fetched", "fetched", "502")),
    ("the_repository_is_left_tidy", "outlasted", lambda evidence: evidence.pruned.extend(evidence.told.worktrees)),
    ("pushed_work_is_there_once", "for no cause", failed_after_push),
    ("pushed_work_is_there_once", "ran 2 times", noted("pushed", "announced", "again")),
]
