"""One process under a keeper, with a client that stays."""

import asyncio
import os
import signal
import stat
import sys

import psutil
import pytest

from gateway.processes import spawn
from gateway.processes.spec import Cause, Ending, KeeperLimits, LaunchSpec
from tests.processes.conftest import LIMITS, Heard, python
from tests.support.waiting import alive, until


async def test_lines_are_whole_and_numbered_and_the_ending_follows(bench):
    code = r"import os; os.write(1, b'a\n\n' + b'b' * 300_000 + b'\n\xfflast'); os.write(2, b'x' * 9000 + b'why\n')"
    heard = await bench.start(python(f"{code}; os._exit(3)", bench.cwd))
    tail = "x" * 1996 + "why"
    assert await heard.ending() == Ending(Cause.EXITED, f"exited with status 3; its last output on stderr: {tail}", 3)
    assert heard.numbered == [(1, b"a"), (2, b""), (3, b"b" * 300_000), (4, b"\xfflast")]
    assert heard.process.last_line == 4
    await until(lambda: not list(bench.folder.iterdir()))


@pytest.mark.parametrize(
    ("command", "cwd", "cause"),
    [(["/no/such"], ".", "/no/such"), (["sh"], "nowhere", "nowhere"), (["s\0h"], ".", "null"), ([], ".", "")],
)
async def test_a_program_that_cannot_run_is_an_ending(bench, command, cwd, cause):
    heard = await bench.start(LaunchSpec(command, {}, bench.cwd / cwd))
    heard.run("hello")
    ending = await heard.ending()
    assert (ending.cause, cause in ending.description) == (Cause.NOT_STARTED, True)
    await heard.process.stop()
    assert not list(bench.folder.iterdir())


async def test_a_keeper_that_cannot_run_raises_with_the_cause(bench, monkeypatch):
    monkeypatch.setattr(spawn, "_IMPORT_FOLDERS", ())
    with pytest.raises(OSError, match="No module named 'gateway'"):
        await bench.puppet()


@pytest.mark.parametrize("rest", ["", r"\nlater\n"])
async def test_a_line_over_the_limit_ends_the_agent_after_the_lines_before_it(bench, rest):
    heard = await bench.puppet(KeeperLimits(100, 1000, 0))
    heard.run(rf"os.write(1, b'a' * 100 + b'\n' + b'b' * 101 + b'{rest}'); time.sleep(99)")
    assert await heard.ending() == Ending(Cause.LINE_TOO_LONG, "wrote a line of more than 100 bytes")
    assert heard.lines[1:] == [b"a" * 100]
    await until(lambda: not alive(heard.agent))


async def test_stop_closes_stdin_first_and_leaves_no_descendant(bench):
    heard = await bench.puppet()
    orphan = int(await heard.ask("spawn()"))
    heard.process.hold("turn", LIMITS)
    heard.run("import atexit; atexit.register(say, 'bye')")
    await asyncio.gather(heard.process.stop(), heard.process.stop())
    assert (alive(heard.agent), alive(orphan), list(bench.folder.iterdir())) == (False, False, [])
    assert (heard.lines[-1], heard.endings) == (b"bye", [Ending(Cause.EXITED, "exited with status 0", 0)])


async def test_descendants_end_with_the_agent(bench):
    heard = await bench.puppet()
    orphan = int(await heard.ask("spawn()"))
    heard.run("os.kill(os.getpid(), 9)")
    assert (await heard.ending()).description == "was killed by signal 9"
    await until(lambda: not alive(orphan) and not alive(heard.keeper))


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, Cause.KEEPER_LOST), (signal.SIGTERM, Cause.EXITED)])
async def test_a_signal_to_the_keeper_ends_the_agent_and_its_group(bench, number, cause):
    heard = await bench.puppet()
    heard.process.hold("turn", LIMITS)
    child = int(await heard.ask("say(subprocess.Popen(['sleep', '99']).pid)"))
    os.kill(heard.keeper, number)
    assert (await heard.ending()).cause == cause
    await until(lambda: not any(map(alive, (heard.agent, child, heard.keeper))))


async def test_an_agent_that_does_not_read_blocks_nobody_and_is_counted(bench):
    heard = await bench.puppet()
    heard.run("[time.sleep(0.01) for _ in iter(lambda: os.path.exists('go'), True)]")
    assert 2_900_000 < [heard.run("#" * 1_000_000) for _ in range(3)][-1] <= 3_000_100
    heard.process.hold("turn", LIMITS)
    heard.process.detach()
    later = await bench.attach(heard.process.id)
    assert later.run("") > 2_800_000
    (bench.cwd / "go").touch()
    assert await later.ask("say('read')") == b"read"
    assert later.run("") == 0


async def test_a_client_that_does_not_read_holds_the_agent_back(bench):
    heard = await bench.puppet()
    heard.run("os.set_blocking(1, False); import select; sent = 0")
    fill = r"while select.select([], [1], [], 0.3)[1] and sent < 9e6: sent += os.write(1, b'x' * 99 + b'\n')"
    heard.run(fill)
    heard.run("open('sent.new', 'w').write(str(sent)); os.rename('sent.new', 'sent'); os._exit(0)")
    psutil.Process(heard.agent).wait(30)  # the event loop stands still
    sent = int((bench.cwd / "sent").read_text())
    assert sent < 500_000
    await heard.ending()
    assert len(heard.lines) - 1 == sent // 100


async def test_a_flood_comes_in_batches_between_which_the_loop_runs(bench):
    heard, seen = await bench.puppet(), {1}
    heard.run(r"sys.stdout.write(''.join(f'{n:099}\n' for n in range(20_000))); sys.exit()")
    while not heard.endings:
        await asyncio.sleep(0)
        seen.add(len(heard.numbered))
    assert heard.numbered[1:] == [(n + 2, b"%099d" % n) for n in range(20_000)]
    assert 15 < len(seen) < 2000


async def test_a_fault_in_the_listener_loses_no_other_line(bench):
    class Faulty(Heard):
        def on_line(self, number, line):
            super().on_line(number, line)
            raise RuntimeError

    await bench.keepers.start(python(r"print('a\nb')", bench.cwd), LIMITS, heard := Faulty())
    await heard.ending()
    assert heard.numbered == [(1, b"a"), (2, b"b")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_the_keeper_is_private_and_inherits_nothing(bench, monkeypatch):
    monkeypatch.setenv("OURS", "the-gateway's")
    bench.folder.mkdir(0o755, parents=True)
    with open(bench.cwd / "lease", "w") as lease:
        os.set_inheritable(lease.fileno(), True)
        heard = await bench.puppet(KEY="hush-hush", ODD="\udcff")
    keeper = psutil.Process(heard.keeper)
    assert await heard.ask("say(os.environb[b'KEY'] + os.environb[b'ODD'], 'OURS' in os.environ)") == (
        rb"b'hush-hush\xff' False"
    )
    assert ("hush" in str(keeper.cmdline()), keeper.environ(), keeper.open_files()) == (False, {}, [])
    assert psutil.Process(heard.agent).num_fds() == 3
    modes = [path.stat().st_mode for path in (bench.folder, *bench.folder.iterdir())]
    assert modes == [stat.S_IFDIR | 0o700, stat.S_IFSOCK | 0o600]
