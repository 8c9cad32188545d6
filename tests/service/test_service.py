"""Running as a service: reloads, restarts and a backup under load, PID 1, and starts that fail."""

import asyncio
import itertools
import json
import os
import re
import signal
import socket
import struct
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import pytest

from gateway.client import Client
from tests.support.delegate import result
from tests.support.gateway import CALLERS, COMMAND, bare_environment, free_port, run_command
from tests.support.service import WrappedGateway, program, write_config
from tests.support.waiting import until


class Load:
    """Callers that hand over one task after another. They repeat a request by its id, but never a refused connect."""

    def __init__(self, gateway, delegate, callers=6):
        self.accepted = []
        self._gateway, self._delegate, self._callers = gateway, delegate, callers
        self._ids = (f"task-{number}" for number in itertools.count())
        delegate.on["TASK_SUBMIT"] = self._work

    async def __aenter__(self):
        self._going = True
        self._running = [asyncio.create_task(self._call(number % 2 * 30)) for number in range(self._callers)]
        return self

    async def __aexit__(self, *_):
        self._going = False
        await asyncio.gather(*self._running)

    async def goes_on(self, tasks=6):
        goal = len(self.accepted) + tasks
        await until(lambda: len(self.accepted) >= goal or any(caller.done() for caller in self._running))
        for caller in self._running:
            assert not caller.done(), caller.exception()

    def runs(self):
        return Counter(message["body"]["input"] for message in self._delegate.got("TASK_SUBMIT"))

    async def _work(self, message):
        await asyncio.sleep(0.05)
        return result(message)

    async def _call(self, wait):
        while self._going:
            id = next(self._ids)
            await until(lambda id=id: self._submit(id, wait))
            self.accepted.append(id)
            await asyncio.sleep(0.03)

    async def _submit(self, id, wait):
        try:
            reply = await self._gateway.submit(id, id=id, wait=wait)
        except aiohttp.ClientConnectorError:
            raise
        except aiohttp.ClientConnectionError:
            return False
        assert reply.status < 300 or reply["code"] == "UNAVAILABLE", reply
        return reply.status < 300


async def stored_tasks(gateway):
    found, cursor = {}, ""
    while cursor is not None:
        page = await gateway.get("/v1/tasks?limit=1000" + (cursor and f"&cursor={cursor}"))
        found, cursor = found | {task["id"]: task for task in page["items"]}, page["next"]
    return found


async def settled_tasks(gateway):
    async def all_ended():
        tasks = await stored_tasks(gateway)
        return all(task["ended_at"] for task in tasks.values()) and tasks

    return await until(all_ended)


class NotifySocket:
    """What a service manager hears, and from which process."""

    def __init__(self, path):
        self.path, self._heard = path, []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(path)
        asyncio.get_running_loop().add_reader(self._socket, self._receive)

    def close(self):
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def senders(self, state):
        return [pid for pid, lines in self._heard if state in lines]

    def states(self, pid):
        lines = [line for sender, lines in self._heard if sender == pid for line in lines]
        return [line.partition("=")[0] for line in lines if line.startswith(("READY", "RELOAD", "MONOTONIC", "STOP"))]

    def _receive(self):
        data, [(_, _, credentials)], _, _ = self._socket.recvmsg(4096, 64)
        self._heard.append((struct.unpack("3i", credentials)[0], data.decode().splitlines()))


@pytest.fixture
async def manager():
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's name
        yield (notify := NotifySocket(f"{folder}/notify"))
        notify.close()


# As systemd does, this keeps the socket open between starts, and tells each process that it is meant.
START_SIX_TIMES = """for start in 1 2 3 4 5 6; do
    /bin/sh -c 'LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$@"' - "$@" || exit
done"""


@pytest.mark.slow
async def test_twenty_reloads_and_five_restarts_under_load_refuse_lose_and_repeat_nothing(tmp_path, delegate, manager):
    address, local = f"127.0.0.1:{free_port()}", f"{manager.path}.http"
    activate = [program("systemd-socket-activate"), f"--listen={address}", f"--listen={local}"]
    activate += ["--setenv=WATCHDOG_USEC=200000"]
    activate += [f"--setenv=NOTIFY_SOCKET={manager.path}", "/bin/sh", "-c", START_SIX_TIMES, "-"]
    delegates, env = {"worker": delegate.settings()}, {"SYSTEMD_LOG_LEVEL": "warning"}
    async with WrappedGateway(tmp_path, delegates, limits={"drain_secs": 30}, env=env) as gateway:
        await gateway.spawn(*activate)
        gateway.url = f"http://{address}"
        await until(lambda: psutil.Process(gateway.process.pid).net_connections())

        async def reload(pid, number):
            """Each one changes the busy delegate, a limit and a caller."""
            gateway.config["delegates"] = {"worker": delegate.settings(ttl_secs=1000 + number)}
            gateway.config["limits"]["task_secs"] = 1000 + number
            gateway.config["callers"] = CALLERS | {"guest": {"token": f"guest{number}-token"}}
            write_config(tmp_path, **gateway.config)
            os.kill(pid, signal.SIGHUP)
            await until(lambda: len(gateway.logged("reloaded")) > number)
            assert (await gateway.get("/v1/whoami", who=f"guest{number}"))["name"] == "guest"

        async with Load(gateway, delegate) as load:
            for restart in range(5):
                await load.goes_on()
                pid = gateway.main.pid
                for number in range(restart * 4, restart * 4 + 4):
                    await reload(pid, number)
                    await load.goes_on()
                await until(lambda pid=pid: manager.senders("WATCHDOG=1").count(pid) >= 2)
                os.kill(pid, signal.SIGTERM)
                await until(lambda restart=restart: len(gateway.logged("ready")) == restart + 2)
                assert manager.states(pid) == ["READY", *["RELOADING", "MONOTONIC_USEC", "READY"] * 4, "STOPPING"]
            await load.goes_on()

        tasks = await settled_tasks(gateway)
        assert {id: task["output"] for id, task in tasks.items()} == {id: {"echo": id} for id in load.accepted}
        assert load.runs() == Counter(load.accepted)
        assert {tuple(entry["urls"]) for entry in gateway.logged("ready")} == {(gateway.url, f"unix:{local}")}
        async with Client(f"unix:{local}", "alice-token") as client:  # no stop has removed its file
            assert (await client.whoami()).name == "alice"
        assert await gateway.stop() == 0


@pytest.mark.slow
async def test_a_backup_under_load_restores_every_task_acknowledged_before_it(launch, delegate, spare):
    spare.card["capabilities"], spare.on["TASK_SUBMIT"] = [{"name": "slow"}], lambda _: asyncio.Event().wait()
    gateway = await launch(delegates={"worker": delegate.settings(), "slow": spare.settings(max_concurrent=1)})
    place = {"home": gateway.folder, "LDP_GATEWAY_CONFIG": str(gateway.config_path)}
    unfinished = [(await gateway.submit(word, "slow"))["id"] for word in ("running", "queued")]
    await until(lambda: spare.got("TASK_SUBMIT"))
    async with Load(gateway, delegate) as load:
        await load.goes_on(30)
        before = list(load.accepted)
        status, out, said = await run_command("backup", "copy.db", "--json", **place)
        assert status == 0, said
        await load.goes_on()
    await gateway.run("late", id="late")
    saved = (gateway.folder / "copy.db").read_bytes()
    assert (await run_command("backup", "copy.db", **place))[0] == 2
    assert (await run_command("restore", "copy.db", **place))[0] == 2  # the gateway is running
    await gateway.stop(signal.SIGKILL)

    runs = load.runs()
    assert (await run_command("restore", "config.toml", **place))[0] == 2
    status, table, said = await run_command("restore", "copy.db", **place)
    assert (status, (gateway.folder / "copy.db").read_bytes()) == (0, saved), said
    await gateway.start()
    tasks = await settled_tasks(gateway)
    assert (set(before) <= set(tasks), "late" in tasks, len(tasks)) == (True, False, json.loads(out)["rows"]["tasks"])
    assert ["tasks", str(len(tasks))] in [line.split() for line in table.splitlines()]
    assert all(task["output"] == {"echo": id} or task["error"]["code"] == "INTERRUPTED" for id, task in tasks.items())
    assert [tasks[id]["error"]["code"] for id in unfinished] == ["INTERRUPTED"] * 2
    assert (load.runs(), len(spare.got("TASK_SUBMIT"))) == (runs, 1)


async def test_as_pid_1_it_reaps_orphans_reloads_and_drains(tmp_path, agent):
    options = ("--map-root-user", "--pid", "--fork", "--mount-proc")
    unshare = [program("unshare", *options, "true"), *options]
    # The shell leaves a child of its own to whatever it becomes.
    orphan = [sys.executable, "-c", "import time; time.sleep(100)"]
    shell = ["/bin/sh", "-c", '("$1" "$2" "$3" &); shift 3; exec "$@"', "-", *orphan]
    async with WrappedGateway(tmp_path, {"worker": agent.settings()}, limits={"drain_secs": 30}) as gateway:
        await gateway.start(*unshare, *shell)
        assert re.search(r"(?m)^NSpid:.*\t1$", Path(f"/proc/{gateway.main.pid}/status").read_text())
        [adopted] = [child for child in gateway.main.children() if child.cmdline() == orphan]
        adopted.kill()
        await until(lambda: not psutil.pid_exists(adopted.pid))  # a zombie would still exist

        gateway.main.send_signal(signal.SIGHUP)
        await until(lambda: gateway.logged("reloaded"))
        task = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('finished')")
        await until(agent.prompts)
        ending = asyncio.create_task(gateway.ended(task))
        gateway.main.send_signal(signal.SIGTERM)
        await until(lambda: gateway.logged("draining"))
        assert (await gateway.get("/readyz")).status == 503
        (tmp_path / "go").touch()
        assert ((await ending)["output"]["text"], await gateway.exited()) == ("finished", 0)


@pytest.mark.parametrize("fault", ["port", "secret", "state"])
async def test_a_start_that_fails_says_why_in_one_line(tmp_path, fault):
    as_a_user = [] if os.geteuid() else [program("unshare", "--map-user=1000", "true"), "--map-user=1000"]
    (tmp_path / "token").write_text("token")
    (tmp_path / "token").chmod(0 if fault == "secret" else 0o600)
    (tmp_path / "state").mkdir(0o500 if fault == "state" else 0o700)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        listen = f"127.0.0.1:{holder.getsockname()[1] if fault == 'port' else 0}"
        callers = {"a": {"token": {"file": "token"}}}
        config = write_config(tmp_path, gateway={"listen": listen, "state_dir": "state"}, callers=callers)
        command = [*as_a_user, COMMAND, "serve", "--config", config]
        serve = await asyncio.create_subprocess_exec(*command, stderr=-1, env=bare_environment(tmp_path))
        [line] = (await serve.communicate())[1].decode().splitlines()
    words = {
        "port": (listen, "in use", "gateway.listen"),
        "secret": (str(tmp_path / "token"), "Permission denied", "callers.a.token"),
        "state": (str(tmp_path / "state"), "Permission denied", "gateway.state_dir"),
    }
    assert (serve.returncode, [word for word in words[fault] if word not in line]) == (2, [])
