"""The short form of `python -m tests.chaos`, and proof that its checker can fail."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.chaos.checker import RULES, violations
from tests.chaos.clients import Surprise
from tests.chaos.evidence import gather
from tests.chaos.world import World
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs a tmpfs or prlimit")]


@pytest.mark.timeout(240)
async def test_every_rule_holds_through_kills_and_a_full_disk(tmp_path):
    async with World.open(tmp_path, seed=1) as world:
        await world.storm(kills=5)
        evidence = await gather(world)
    assert violations(evidence) == {}
    tally = world.tally + evidence.tally()
    ends = "LDP tasks ended well", "LDP tasks ended INTERRUPTED", "agent turns that outlived a gateway"
    for sign_of_life in (*ends, "merges", "requests cut off", "events watched"):
        assert tally[sign_of_life], tally
    assert tally[f"full disks that stopped the store ({world.disk.name})"]


async def test_each_rule_fails_when_it_is_broken(tmp_path):
    async with World.open(tmp_path, seed=1, mount=False) as world:
        gateway, clients, state = world.gateway, world.clients, world.disk.path / "state"

        async def relay(id, plan):
            await clients.run(id, "relay", {"id": id, "plan": plan, "secs": 0})

        await relay("cut", "hang_up")
        await relay("answered", "answer")
        await clients.merge("merged")
        assert violations(await gather(world)) == {}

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
        world.repository.git("reset", "HEAD~")
        gateway.config["limits"]["detached_secs"] = 0
        await gateway.start()
        unkept = await gateway.submit("say('on'); cancelled.wait()", id="unkept")
        await until(lambda: gateway.said(unkept["session"], "on"))
        await gateway.restart()
        with pytest.raises(Surprise, match="NO_DELEGATE"):
            await clients.run("impossible", "no such skill", 1)
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, cwd=tmp_path) as stray:
            world.ledger.note("merged", "started", stray.pid)
            found = violations(await gather(world, stray_secs=0))
            stray.kill()
    assert set(found) == {rule.__name__ for rule in RULES}
    assert found["no_acknowledged_task_is_lost"] == ["repeated is not stored"]
    assert [line.split(":")[0] for line in found["no_turn_ends_with_the_gateway"]] == ["unkept ended INTERRUPTED"]
    assert {line.split()[0] for line in found["texts_are_what_agents_sent"]} == {"merged", "unkept"}
    assert "session merged has a gap" in found["logs_are_whole"]
    assert "the merge of merged is gone" in found["merged_work_is_there_once"]
    assert [line.split()[0] for line in found["no_process_strays"]] == [str(stray.pid)]
