"""A turn that is held while clients come and go."""

import asyncio
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from gateway.processes import spawn
from gateway.processes.spec import Cause
from tests.processes.conftest import LIMITS, Heard
from tests.support.waiting import alive, until

ROOT = Path(__file__).parents[2]


async def test_replay_gives_what_the_live_client_saw_with_lines_in_flight(bench):
    first = await bench.puppet()
    hear = first.on_line

    def hold_in_mid_batch(number, line):
        hear(number, line)
        if number == 30_000:
            first.process.hold("turn", LIMITS)

    first.on_line = hold_in_mid_batch
    first.run(r"say('\n'.join(map(str, range(50_000))))")
    await until(lambda: first.process.last_line == 50_001)
    first.run("say('away')")
    first.process.detach()

    second = await bench.attach(first.process.id, replay=False)
    assert (second.process.label, second.process.last_line) == ("turn", 30_000)
    second.run("open('alive', 'w')")
    await until((bench.cwd / "alive").exists)
    assert not second.numbered
    second.process.replay()
    await until(lambda: second.process.last_line == 50_002)
    assert second.numbered == [*first.numbered[30_000:], (50_002, b"away")]
    assert await second.ask("say('live')") == b"live"


async def test_a_key_is_written_once_in_a_hold(bench):
    first = await bench.puppet()
    first.run("n = 0", "outside")
    first.process.hold("one", LIMITS)
    for key in ("a", "a", "b\n", None, None):
        first.run("n += 1", key)
    first.process.detach()
    second = await bench.attach(first.process.id)
    assert second.process.keys == {"a", "b\n"}
    second.run("n += 10", "a")
    assert await second.ask("say(n)") == b"4"
    second.process.release()
    second.process.hold("two", LIMITS)
    second.run("say(n + 100)", "a")
    third = await bench.attach(first.process.id)
    assert (third.process.label, third.process.keys) == ("two", {"a"})
    assert await until(lambda: third.numbered) == [(3, b"104")]


KILLED_CLIENT = """
import os, sys, uvloop
from pathlib import Path
from gateway.processes.keepers import Keepers
from tests.processes.conftest import *
async def main():
    heard = await Bench(Path(sys.argv[1]), Path(sys.argv[2])).puppet()
    print(heard.process.id, heard.keeper, flush=True)
    {}
    os.kill(os.getpid(), 9)
uvloop.run(main())
"""


async def killed_client(bench, *steps):
    code = KILLED_CLIENT.format("; ".join(steps))
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, bench.folder, bench.cwd, stdout=-1, cwd=ROOT
    )
    id, keeper = (await client.communicate())[0].decode().split()
    assert client.returncode == -9
    return id, int(keeper)


async def test_a_hold_behind_a_large_write_outlives_a_kill_and_half_a_write_does_not(bench):
    id, keeper = await killed_client(
        bench,
        "heard.run('n = 1 #' + 'x' * 5_000_000)",
        "heard.process.hold('turn', LIMITS)",
        "os.kill(heard.keeper, 19)",
        r"heard.run('n = 2\n#' + 'x' * 5_000_000, 'prompt')",
    )
    psutil.Process(keeper).resume()
    heard = await bench.attach(id)
    assert (heard.process.label, heard.process.keys, await heard.ask("say(n)")) == ("turn", set(), b"1")


async def test_a_newer_attachment_evicts_an_older_whose_stop_and_writes_do_nothing(bench):
    first = await bench.puppet()
    first.process.hold("turn", LIMITS)
    first.run("n = 1", "early")
    asyncio.get_running_loop().remove_reader(first.process._channel.fileno())  # it has not heard yet
    second = await bench.attach(first.process.id)
    first.run("n = 2", "late")
    asyncio.get_running_loop().add_reader(first.process._channel.fileno(), first.process._read)
    await first.process.stop()
    assert (await first.ending()).cause == Cause.EVICTED
    assert await second.ask("say(n)") == b"1"
    assert (await bench.attach(first.process.id)).process.keys == {"early"}


async def test_an_eviction_before_replay_is_heard_at_replay(bench):
    first = await bench.puppet()
    second = await bench.attach(first.process.id, replay=False)
    third = await bench.attach(first.process.id)
    await second.process.stop()
    assert not second.endings
    second.process.replay()
    assert ((await second.ending()).cause, alive(first.agent), third.endings) == (Cause.EVICTED, True, [])


async def test_at_the_bound_it_drops_committed_lines_or_else_stops_reading(bench):
    first = await bench.puppet()
    first.process.hold("turn", replace(LIMITS, kept_bytes=100_000))
    first.run("[say(f'{n:099}') for n in range(5000)]")
    await until(lambda: first.process.last_line > 1000)
    await asyncio.sleep(0.2)  # time to read on, if it would
    stalled = first.process.last_line
    assert stalled < 1700
    first.process.committed(501)
    await until(lambda: first.process.last_line > 1500)
    first.process.committed(stalled)
    second = await bench.attach(first.process.id)
    await until(lambda: second.process.committed(second.process.last_line) or second.process.last_line == 5001)
    start = second.numbered[0][0]
    assert 501 < start <= stalled + 1
    assert second.numbered == [(n, b"%099d" % (n - 2)) for n in range(start, 5002)]
    assert (await bench.attach(first.process.id, replay=False)).process.last_line == 4002


async def test_the_lines_and_exit_of_an_agent_that_ended_meanwhile_can_be_fetched(bench):
    first = await bench.puppet()
    orphan = int(await first.ask("spawn()"))
    first.process.hold("turn", LIMITS)
    first.run("print('done', end=''); sys.exit(7)")
    first.process.detach()
    await until(lambda: not alive(orphan))
    for _ in range(2):
        later = await bench.attach(first.process.id)
        assert ((await later.ending()).status, later.numbered) == (7, [(3, b"done")])
    later.process.release()
    await until(lambda: not alive(first.keeper))
    assert not first.endings


@pytest.mark.parametrize("secs", [None, "released", 0, 0.3])
async def test_a_keeper_that_is_left_alone_ends_everything(bench, secs):
    heard = await bench.puppet(replace(LIMITS, detached_secs=999))
    child = int(await heard.ask("say(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)"))
    if secs == "released":
        heard.process.hold("turn", replace(LIMITS, detached_secs=999))
        heard.process.release()
    elif secs is not None:
        heard.process.hold("turn", replace(LIMITS, detached_secs=secs))
    heard.process.detach()
    await until(lambda: not any(map(alive, (heard.agent, child, heard.keeper))))
    assert await bench.keepers.attach(heard.process.id, Heard()) is None


async def test_attaching_calls_the_deadline_off(bench):
    first = await bench.puppet()
    first.process.hold("turn", replace(LIMITS, detached_secs=1))
    first.process.detach()
    second = await bench.attach(first.process.id)
    assert await second.ask("time.sleep(1.1); say('a')") == b"a"
    assert await second.ask("say('b')") == b"b"


async def test_a_keeper_works_on_when_its_code_is_gone(bench, monkeypatch):
    installed = bench.cwd / "installed"
    shutil.copytree(ROOT / "gateway/processes", installed / "gateway/processes")
    shutil.copytree(Path(psutil.__file__).parent, installed / "psutil")
    monkeypatch.setattr(spawn, "_IMPORT_FOLDERS", (str(installed),))
    first = await bench.puppet()
    shutil.rmtree(installed)
    first.process.hold("turn", LIMITS)
    first.process.detach()
    second = await bench.attach(first.process.id)
    orphan = int(await second.ask("spawn()"))
    await second.process.stop()
    assert ((await second.ending()).status, alive(orphan)) == (0, False)
