"""Stores from earlier releases, and the way to a later one and back."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import gateway as package
from tests.support import released_store
from tests.support.gateway import run_command


def as_far_as(expected, found):
    """`found`, without the fields that have been added since `expected` was written."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(expected[key], found[key]) for key in expected.keys() & found.keys()}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


@pytest.mark.parametrize("dump", sorted(released_store.FOLDER.glob("*.sql")), ids=lambda dump: dump.stem)
async def test_a_released_store_reads_as_it_did_and_its_queue_runs(launch, agent, tmp_path, dump):
    released_store.load(dump, tmp_path / "state/gateway.db")
    gateway = await launch(
        agent.settings(), limits=released_store.LIMITS, gateway={"state_dir": str(tmp_path / "state")}
    )
    for route, expected in json.loads(dump.with_suffix(".json").read_text()).items():
        assert as_far_as(expected, await gateway.get(f"/v1/{route}")) == expected, route
    error = (await gateway.get("/v1/tasks/running", wait=60))["error"]
    assert (error["code"], error["partial_output"]["text"]) == ("INTERRUPTED", "begun")
    assert (await gateway.get("/v1/tasks/queued", wait=60))["output"]["text"] == "ran later"


@pytest.mark.slow
async def test_a_migration_backs_up_first_and_the_older_release_can_go_back_to_that(relay, tmp_path):
    shutil.copytree(Path(package.__file__).parent, later := tmp_path / "gateway")
    (later / "store/migrations/9999_later.sql").write_text("CREATE TABLE later (number INTEGER);")
    place = {"home": relay.folder, "LDP_GATEWAY_CONFIG": str(relay.config_path)}
    before = await relay.run("before")

    relay.env["PYTHONPATH"] = str(tmp_path)
    await relay.restart()
    assert await relay.ended(before) == before
    after = await relay.run("after")
    await relay.restart()
    await relay.stop()
    [backup] = relay.folder.glob("state/gateway.format-*.db")

    del relay.env["PYTHONPATH"]
    status, _, said = await run_command("serve", **place)
    assert (status, "is newer" in said) == (2, True)
    assert (await run_command("restore", backup, **place))[0] == 0
    await relay.start()
    assert await relay.ended(before) == before
    (await relay.ended(after)).refused(404, "TASK_NOT_FOUND")


async def test_postgres_is_migrated_once_after_a_backup_and_not_under_a_running_node(join, delegate, tmp_path):
    shutil.copytree(Path(package.__file__).parent, later := tmp_path / "gateway")
    (later / "store/migrations/9999_later.sql").write_text("CREATE TABLE later (number INTEGER);")
    nodes = one, other = await asyncio.gather(*(join(name, delegate.settings()) for name in "ab"))
    before = await one.run("before")
    await one.stop()
    serve = "serve", "--config", one.config_path
    assert "in use by b" in (await run_command(*serve, home=one.folder, PYTHONPATH=str(tmp_path)))[2]

    await other.stop()
    for node in nodes:
        node.env["PYTHONPATH"] = str(tmp_path)
    await asyncio.gather(*(node.start() for node in nodes))
    assert (await other.ended(before), (await one.run("after"))["state"]) == (before, "completed")
    [backup] = [file for node in nodes for file in node.folder.glob("state/gateway.format-*.db")]
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT id FROM tasks").fetchall() == [(before["id"],)]
    await one.stop()
    assert "is newer" in (await run_command(*serve, home=one.folder))[2]
