"""Whether a relayed task's cost stays the same as things grow: `scale.py [metrics|stored|payload|waiting|memory]...`"""

import asyncio
import resource
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import harness
import relay
import uvloop
from peers import HELD_SKILL

from protocol import jsontext, ldp

KIB, MIB = 2**10, 2**20


def cpu_ratio(gateway, plain, rounds):
    """Each pair is measured back to back, and in either order by turns."""
    ratios = []
    for turn in range(rounds):
        cpu = {one: uvloop.run(relay.measure(one, 64, 1.5))[0] for one in (gateway, plain)[:: 1 if turn % 2 else -1]}
        ratios.append(cpu[gateway] / cpu[plain])
    return median(ratios)


def metrics(folder, tables):
    with (
        harness.gateway(folder / "on", tables) as on,
        harness.gateway(folder / "off", tables, ', metrics = "off"') as off,
    ):
        return [("CPU per task with metrics / without", cpu_ratio(on, off, 30), 1.05)]


def stored(folder, tables):
    with harness.gateway(folder / "full", tables) as gateway:
        uvloop.run(relay.measure(gateway, 1, 0.1, payload=jsontext.raw("x")))
    _multiply(folder / "full/state/gateway.db", 1000, 1000)
    starts = {"full": [], "empty": []}
    for name in [*starts] * 7:
        with harness.gateway(folder / name, tables) as gateway:
            starts[name].append(gateway.start_secs)
    with harness.gateway(folder / "full", tables) as full, harness.gateway(folder / "empty", tables) as empty:
        return [
            ("CPU per task with 1,000,000 stored / on an empty store", cpu_ratio(full, empty, 10), 1.2),
            ("start time, likewise", median(starts["full"]) / median(starts["empty"]), 1.2),
        ]


def _multiply(store, sessions, tasks_each):
    """Copies of the first task and its events, under random ids."""
    with closing(sqlite3.connect(store)) as sql, sql:

        def copy(table, source, **changed):
            columns = [column[1] for column in sql.execute(f"PRAGMA table_info({table})") if column[1] != "number"]
            values = ", ".join(changed.get(name, f"model.{name}") for name in columns)
            sql.execute(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source}")

        sql.executescript("PRAGMA cache_size = -500000; CREATE TEMP TABLE counts (n INTEGER PRIMARY KEY)")
        sql.executemany("INSERT INTO counts VALUES (?)", [(n,) for n in range(max(sessions, tasks_each))])
        random_id = "lower(hex(randomblob(18)))"
        source = f"counts, sessions AS model WHERE model.number = 1 AND n < {sessions}"
        copy("sessions", source, id=random_id, head=str(3 * tasks_each))
        source = "sessions CROSS JOIN counts, tasks AS model WHERE model.number = 1 AND sessions.number > 1"
        source += f" AND n < {tasks_each}"
        copy("tasks", source, id=random_id, session="sessions.id", first_seq="3 * n + 1", last_seq="3 * n + 3")
        sql.execute("CREATE TEMP TABLE first AS SELECT * FROM events WHERE seq <= 3")
        source = "tasks CROSS JOIN first AS model WHERE tasks.session != model.session"
        copy("events", source, session="tasks.session", seq="first_seq + model.seq - 1", task="tasks.id")
        assert sql.execute("SELECT count(*) FROM tasks").fetchone()[0] > sessions * tasks_each


def payload(folder, tables):
    """Linear: no byte beyond the first KiB costs more than twice what one costs at 1 MiB."""
    sizes = KIB, 64 * KIB, MIB, 4 * MIB, 8 * MIB - 4 * KIB  # the envelope counts towards limits.body_bytes
    line = {"text": "é" + "x" * 50, "n": [1, 2.5]}
    payloads = {size: jsontext.raw([line] * (size // (len(jsontext.encode(line)) + 1))) for size in sizes}

    with harness.gateway(folder, tables) as gateway:
        cpu = {size: uvloop.run(relay.measure(gateway, 1, 4, payload=one))[0] for size, one in payloads.items()}
    each = {size: (cpu[size] - cpu[KIB]) * KIB / (size - KIB) for size in sizes[1:]}
    print({f"{size // KIB} KiB": f"{cpu[size] / 1000:.1f} ms" for size in sizes})
    return [("the dearest CPU per byte / that at 1 MiB", max(each.values()) / each[MIB], 2)]


def waiting(folder, tables, count=10_000):
    """Each has a connection to its delegate. So many of their callers wait as the limit on open files allows."""
    callers = min(count, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4 - 100)
    print(f"{callers:,} of the {count:,} callers keep their connections open")

    async def hold(gateway):
        async with relay.client() as http:
            session, waits, idle = await relay.open_session(http, gateway), [], gateway.process.num_fds()
            for number in range(1, count + 1):
                submit = ldp.TaskSubmit(str(uuid4()), HELD_SKILL, relay.INPUT)
                if number <= count - callers:
                    await relay.exchange(http, gateway.url, submit, session, headers={"Prefer": "wait=0"})
                else:
                    waits.append(asyncio.create_task(relay.exchange(http, gateway.url, submit, session)))
                while number % 500 == 0 and gateway.process.num_fds() < idle + number + len(waits) - 1:
                    assert not any(wait.done() for wait in waits), next(filter(asyncio.Task.done, waits)).result()
                    await asyncio.sleep(0.1)
            mib = gateway.mib()
            gateway.process.kill()
            await asyncio.gather(*waits, return_exceptions=True)
            return mib

    with harness.gateway(folder, tables, ", wait_secs = 600") as gateway:
        return [(f"MiB with {count:,} tasks waiting", uvloop.run(hold(gateway)), 400)]


def memory(folder, tables, count=500_000):
    """From a quarter of the way, by when the replay window has filled."""
    with harness.gateway(folder, tables) as gateway:
        samples = []
        while (done := harness.tasks_ended([gateway])) < count:
            uvloop.run(relay.measure(gateway, 64, 10))
            samples.append((done, gateway.mib()))
    quarters = [max(mib for done, mib in samples if done * 4 // count == quarter) for quarter in range(4)]
    print("the most MiB in each quarter:", *(f"{mib:.0f}" for mib in quarters))
    return [(f"memory in the last quarter of {count:,} tasks / in the second", quarters[3] / quarters[1], 1.1)]


def main():
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    parts, figures = {part.__name__: part for part in (metrics, stored, payload, waiting, memory)}, []
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as folder, harness.peer("delegate", Path(folder)) as upstream:
            figures += parts[name](Path(folder), harness.relaying_to(upstream))
    harness.judge(*figures)


if __name__ == "__main__":
    main()
