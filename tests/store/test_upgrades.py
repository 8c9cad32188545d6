"""Stores, configs and programs from earlier releases, and the way from the last one and back."""

import asyncio
import json
import re
import shutil
import signal
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest
from jsonschema import Draft202012Validator

import gateway as package
from gateway.config.json_schema import json_schema
from tests.support import released_store
from tests.support.gateway import COMMAND, run_command
from tests.support.sessions import done, open_session, turn, writing
from tests.support.waiting import until


def as_far_as(expected, found):
    """`found`, without the fields that have been added since `expected` was written."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(expected[key], found[key]) for key in expected.keys() & found.keys()}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


async def reads_as_it_did_and_runs_its_queue(gateway, answers):
    for route, expected in answers.items():
        assert as_far_as(expected, await gateway.get(f"/v1/{route}")) == expected, route
    error = (await gateway.get("/v1/tasks/running", wait=60))["error"]
    assert (error["code"], error["partial_output"]["text"]) == ("INTERRUPTED", "begun")
    assert (await gateway.get("/v1/tasks/queued", wait=60))["output"]["text"] == "ran later"


@pytest.mark.parametrize("dump", sorted(released_store.FOLDER.glob("*.sql")), ids=lambda dump: dump.stem)
async def test_a_released_store_reads_as_it_did_and_its_queue_runs(launch, agent, tmp_path, dump):
    released_store.load(dump, tmp_path / "state/gateway.db")
    gateway = await launch(
        agent.settings(), limits=released_store.LIMITS, gateway={"state_dir": str(tmp_path / "state")}
    )
    await reads_as_it_did_and_runs_its_queue(gateway, json.loads(dump.with_suffix(".json").read_text()))


def a_later_release(folder, migration="CREATE TABLE later (number INTEGER);"):
    """The environment in which our command has one more migration."""
    shutil.copytree(Path(package.__file__).parent, folder / "gateway")
    (folder / "gateway/store/migrations/9999_later.sql").write_text(migration)
    return {"PYTHONPATH": str(folder)}


def backups_of(*gateways):
    return [file for gateway in gateways for file in gateway.folder.glob("state/gateway.format-*")]


async def leave_work_of_every_kind(gateway, repo):
    """Returns what it answered, by route, about all that must stay as it is."""
    answers = await released_store.end_some_work(gateway)
    parent, _ = await open_session(gateway, id="parent")
    await turn(gateway, parent, writing(committed="1"), id="first")
    repo.of(parent).commit()
    await turn(gateway, parent, writing(pending="2"), id="second")
    await done(gateway.post("/v1/sessions/parent/fork", {"id": "fork", "mode": "full"}))
    routes = ["tasks/first", "sessions/parent/diff", "sessions/parent/messages", "sessions/parent/events"]
    answers |= {route: await done(gateway.get(f"/v1/{route}")) for route in routes}
    await released_store.begin_some_work(gateway, session="fork")
    return answers


async def goes_on_with_it(gateway, agent, repo, answers):
    await reads_as_it_did_and_runs_its_queue(gateway, answers)
    fork, parent = [await gateway.session({"id": id}) for id in ("fork", "parent")]
    assert "pending.txt" in agent.blocks()[0]["text"]  # the fork's queued task was told what its parent had heard
    await turn(gateway, fork, writing(forked="3"))
    repeated = await gateway.run(writing(committed="1"), id="first", session="parent")
    assert repeated["ended_at"] == answers["tasks/first"]["ended_at"]
    assert [agent.prompts().count(one) for one in (writing(committed="1"), *released_store.UNFINISHED)] == [1, 1, 1]

    await done(gateway.post("/v1/sessions/fork/merge", {"commit": "Fork"}))
    assert [repo.read(f"{name}.txt") for name in ("committed", "pending", "forked")] == ["1", "2", "3"]
    assert (await gateway.session(parent))["workspace"]["files"] == ["pending.txt"]
    await turn(gateway, parent, "os.remove('pending.txt'); say('ok')")
    await done(gateway.post("/v1/sessions/parent/close"))
    assert repo.branches() == ["main"]


async def test_the_last_releases_sqlite_store_survives_a_kill_goes_on_and_goes_back(
    launch, release, agent, repo, tmp_path
):
    gateway = await launch(agent.settings(), projects=repo.as_project, command=release)
    answers = await leave_work_of_every_kind(gateway, repo)
    await gateway.stop(signal.SIGKILL)
    store = gateway.folder / "state/gateway.db"

    # The last script writes until the store's cache spills into the log, and then never ends.
    endless = """CREATE TABLE later AS SELECT zeroblob(20000000);
        WITH RECURSIVE again AS (SELECT 1 UNION ALL SELECT 1 FROM again) SELECT count(*) FROM again;"""
    gateway.command, gateway.env = COMMAND, a_later_release(tmp_path, endless)
    await gateway.spawn()
    log = Path(f"{store}-wal")
    await until(lambda: log.exists() and log.stat().st_size > 10**7)
    await gateway.stop(signal.SIGKILL)
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    [backup] = backups_of(gateway)
    (half_written := backup.rename(f"{backup}.1.partial")).write_bytes(b"as a kill during the backup leaves it")

    gateway.env = {}
    await gateway.start()
    assert not half_written.exists()
    await goes_on_with_it(gateway, agent, repo, answers)
    after = await gateway.run("say('after')")
    await gateway.stop()

    place = {"command": release, "home": gateway.folder, "LDP_GATEWAY_CONFIG": str(gateway.config_path)}
    status, _, said = await run_command("serve", **place)
    assert (status, "is newer" in said) == (2, True)
    [backup] = backups_of(gateway)
    assert (await run_command("restore", backup, **place))[0] == 0
    gateway.command = release
    await gateway.start()
    assert await gateway.get("/v1/tasks/first") == answers["tasks/first"]
    assert (await gateway.get("/v1/tasks/queued", wait=60))["error"]["code"] == "INTERRUPTED"
    (await gateway.ended(after)).refused(404, "TASK_NOT_FOUND")


async def test_the_last_releases_cluster_survives_a_kill_goes_on_and_goes_back(
    join, release, agent, repo, postgres, database_url
):
    one, other = await asyncio.gather(
        join("a", agent.settings(), projects=repo.as_project, command=release),
        join("b", agent.settings(), command=release),
    )
    answers = await leave_work_of_every_kind(one, repo)
    await one.stop()
    serve = "serve", "--config", one.config_path
    status, _, said = await run_command(*serve, home=one.folder)
    assert (status, "in use by b" in said) == (2, True)
    await other.stop()

    # A reader of a table that a late script changes holds the migration up there.
    one.command = other.command = COMMAND
    reader = await asyncpg.connect(database_url)
    await reader.execute("BEGIN; LOCK TABLE activity IN ACCESS SHARE MODE")
    await one.spawn()
    await until(
        lambda: reader.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'activity'::regclass")
    )
    await one.stop(signal.SIGKILL)
    await reader.close()
    assert postgres.ask(database_url, "SELECT version FROM store_format") == "1"
    backups_of(one)[0].unlink()

    await asyncio.gather(one.start(), other.start())
    await goes_on_with_it(other, agent, repo, answers)
    await asyncio.gather(one.stop(), other.stop())

    status, _, said = await run_command(*serve, home=one.folder, command=release)
    assert (status, "is newer" in said) == (2, True)
    [backup] = backups_of(one, other)
    one.command, one.config["gateway"]["database"] = release, postgres.new_database()
    one.write_config()
    assert (await run_command("restore", backup, "--config", one.config_path, home=one.folder, command=release))[0] == 0
    await one.start()
    assert await one.get("/v1/tasks/first") == answers["tasks/first"]


async def test_a_nodes_turn_outlives_the_migration_to_a_later_release(join, agent, tmp_path):
    node = await join("a", agent.settings(), limits={"detached_secs": 120})
    task = await node.submit(f"say('before'); wait_for({str(tmp_path / 'go')!r}); say(' after')")
    await until(lambda: node.said(task["session"], "before"))
    node.env = a_later_release(tmp_path)
    await node.restart(signal.SIGUSR2)
    (tmp_path / "go").touch()
    assert (await node.ended(task))["output"]["text"] == "before after"
    assert (len(agent.prompts()), len(backups_of(node))) == (1, 1)


@pytest.mark.parametrize("older", ["release", "this"])
async def test_a_node_that_slept_through_a_migration_cannot_join_again(
    join, release, delegate, postgres, database_url, tmp_path, older
):
    command, newer = (release, {}) if older == "release" else (COMMAND, a_later_release(tmp_path))
    sleeper = await join("a", delegate.settings(), command=command, limits={"lease_secs": 1})
    sleeper.process.send_signal(signal.SIGSTOP)
    try:
        await until(lambda: postgres.ask(database_url, "SELECT seen_at + lease_secs < clock() FROM nodes") == "t")
        await join("b", delegate.settings(), env=newer)
    finally:
        sleeper.process.send_signal(signal.SIGCONT)
    await until(lambda: "format" in str(sleeper.log) or sleeper.logged("rejoined"))
    assert postgres.ask(database_url, "SELECT name FROM nodes WHERE holder IS NOT NULL") == "b"
    (await sleeper.submit("work")).refused(503, "UNAVAILABLE")
    sleeper.process.terminate()
    assert await sleeper.process.wait() == 0
    await until(sleeper.process.stderr.at_eof)
    assert sleeper.take_errors() == ({"background_fault"} if older == "release" else set())


async def test_the_last_releases_configs_program_and_command_line_work_unchanged(launch, release):
    source = released_store.RELEASE / "source"
    examples = list(source.glob("conf/*.toml"))
    assert examples
    for example in examples:
        Draft202012Validator(json_schema()).validate(tomllib.loads(example.read_text()))

    gateway = await launch(delegates={"echo": {"agent": "echo"}})
    [program] = re.findall(r"(?s)```python\n(.*?)```", (source / "docs/api.md").read_text())
    program = f"token = 'alice-token'\n{program}".replace("http://127.0.0.1:8090", gateway.url)
    script = f"import ast, asyncio; asyncio.run(eval(compile({program!r}, '', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))"
    for python in (sys.executable, Path(release).with_name("python")):
        assert await run_command("-c", script, command=python, home=gateway.folder) == (0, "hello\n", "")

    place = {"LDP_GATEWAY_URL": gateway.url, "LDP_GATEWAY_TOKEN": "alice-token", "home": gateway.folder}
    assert (await run_command("send", "echo", "again", command=release, **place))[:2] == (0, "again\n")
