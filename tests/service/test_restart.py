"""`ldp-gateway restart`, and the signals that do not wait for what the next gateway can rejoin."""

import asyncio
import os
import signal
import socket
import ssl
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest
import trustme

from gateway import __version__
from gateway.store.engine.folder import StateFolder
from tests.support import gateway as gateway_support
from tests.support.delegate import result, update
from tests.support.gateway import free_port, run_command
from tests.support.service import WrappedGateway, program
from tests.support.waiting import until

pytestmark = pytest.mark.slow

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


async def ask_restart(gateway):
    return await run_command("restart", "--config", gateway.config_path, home=gateway.folder)


async def restart(gateway, version=__version__):
    starts = len(gateway.logged("ready"))
    assert await ask_restart(gateway) == (0, f"restarted: ldp-gateway {version} is ready\n", "")
    await until(lambda: len(gateway.logged("ready")) > starts)


def hold_back(delegate, answer=result):
    """The delegate answers each task once the returned event is set."""
    go = asyncio.Event()

    async def work(message):
        await go.wait()
        return answer(message)

    delegate.on["TASK_SUBMIT"] = work
    return go


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Stands in for an upgrade: it rewrites the command that gateways are started by, to run some code first."""
    script = tmp_path / "ldp-gateway"

    def install(code=""):
        script.write_text(f"#!{sys.executable}\nimport sys\n{code}\nfrom gateway.cli import main\nmain()\n")
        script.chmod(0o700)

    install()
    monkeypatch.setattr(gateway_support, "COMMAND", str(script))
    return install


@pytest.mark.parametrize(
    "way", ["tcp", *(pytest.param(way, marks=pytest.mark.slow) for way in ("unix", "tls", "postgres"))]
)
async def test_callers_that_never_retry_notice_nothing(request, launch, delegate, tmp_path, way):
    settings, connector = {}, aiohttp.TCPConnector()
    if way == "unix":
        settings, connector = {"listen": f"unix:{tmp_path}/s"}, aiohttp.UnixConnector(f"{tmp_path}/s")
    elif way == "tls":
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
        authority.configure_trust(context := ssl.create_default_context())
        settings, connector = {"tls_cert": str(tmp_path / "pem")}, aiohttp.TCPConnector(ssl=context)
    elif way == "postgres":
        settings = {"database": request.getfixturevalue("postgres").new_database(), "node": "a"}
    gateway = await launch(delegate.settings(), gateway=settings, limits={"drain_secs": 30, "lease_secs": 600})
    await gateway.http.close()
    async with aiohttp.ClientSession(connector=connector) as gateway.http:
        gateway.url = "http://localhost" if way == "unix" else gateway.url
        states, going = [], True

        async def call():
            while going:
                states.append((await gateway.submit("x", wait=60)).get("state"))
                await asyncio.sleep(0.01)

        callers = asyncio.gather(*(call() for _ in range(4)))
        try:
            await until(lambda: states)
            await restart(gateway)
            count = len(states)
            await until(lambda: len(states) > count + 8 or callers.done())
        finally:
            going = False
            await callers
    assert states == ["completed"] * len(delegate.got("TASK_SUBMIT"))
    assert gateway.logged("ready")[0]["urls"] == gateway.logged("ready")[1]["urls"]
    assert not gateway.logged("waiting_for_lease")


async def test_open_connections_are_served_through_it(launch, delegate):
    gateway = await launch(delegate.settings(), limits={"drain_secs": 60}, gateway={"state_dir": "long" * 30})
    address = gateway.url.removeprefix("http://").split(":")
    idle, slow = [await asyncio.open_connection(*address) for _ in range(2)]
    idle[1].write(HEALTH)
    await idle[0].readuntil(b'"ok"}')
    go, body = hold_back(delegate), b'{"skill": "work", "input": "slow"}'
    head = "POST /v1/tasks HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer alice-token\r\nPrefer: wait=60\r\n"
    slow[1].write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
    waiting = asyncio.create_task(gateway.run("in flight"))
    await until(lambda: delegate.got("TASK_SUBMIT"))

    restarting = asyncio.create_task(restart(gateway))
    await until(lambda: gateway.logged("restarting"))
    queued = asyncio.create_task(gateway.run("queued"))
    slow[1].write(body)
    await until(lambda: len(delegate.got("TASK_SUBMIT")) > 1)
    go.set()
    assert b'"state":"completed"' in await slow[0].read()
    idle[1].write(HEALTH)
    await idle[0].readuntil(b'"ok"}')
    assert [(await one)["state"] for one in (waiting, queued)] == ["completed"] * 2
    await restarting
    for _, writer in (idle, slow):
        writer.close()


@pytest.mark.slow
async def test_it_runs_new_code_and_config_but_only_if_they_load(installed, launch, delegate):
    gateway = await launch(delegate.settings())
    settings, port = gateway.config["gateway"], int(gateway.url.rpartition(":")[2])
    assert (gateway.folder / "state/control.sock").stat().st_mode & 0o777 == 0o600

    async def refused(cause):
        gateway.write_config()
        status, _, said = await ask_restart(gateway)
        assert (status, "goes on as it is" in said, cause in said) == (1, True, True), said

    installed("if 'serve' in sys.argv: import missing_package")
    await refused("No module named 'missing_package'")
    installed("import gateway\nif 'serve' in sys.argv: gateway.__version__ = '99.0'")
    gateway.config["callers"]["bob"]["token"] = {"env": "NOT_SET"}
    await refused("callers.bob.token")
    del gateway.config["callers"]["bob"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings["listen"] = f"127.0.0.1:{taken.getsockname()[1]}"
        await refused("in use")
    assert ((await gateway.run("x"))["state"], len(gateway.logged("ready"))) == ("completed", 1)

    settings["listen"] = f"127.0.0.1:{free_port()}"
    gateway.write_config()
    await restart(gateway, "99.0")
    gateway.url = f"http://{settings['listen']}"
    assert (await gateway.run("x"))["state"] == "completed"
    assert port not in [one.laddr.port for one in psutil.Process(gateway.process.pid).net_connections()]


async def test_signals_during_the_exec_reach_the_new_gateway(installed, launch, delegate):
    gateway = await launch(delegate.settings())
    installed(
        "import os\nif sys.argv[1] == 'serve' and '--trial' not in sys.argv: [os.kill(os.getpid(), n) for n in (1, 15)]"
    )
    await restart(gateway)
    assert (await gateway.exited(), len(gateway.logged("stopped"))) == (0, 1)


async def test_a_stop_wins_over_a_restart_that_is_waiting(launch, delegate):
    gateway, go = await launch(delegate.settings(), limits={"drain_secs": 60}), hold_back(delegate)
    waiting = asyncio.create_task(gateway.run("in flight"))
    await until(lambda: delegate.got("TASK_SUBMIT"))
    asking = asyncio.create_task(ask_restart(gateway))
    await until(lambda: gateway.logged("restarting"))
    gateway.process.terminate()
    await until(lambda: gateway.logged("draining"))
    go.set()
    assert ((await waiting)["state"], await gateway.exited()) == ("completed", 0)
    status, _, said = await asking
    assert (status, "a signal has stopped" in said) == (1, True)


async def test_it_says_what_to_do_when_it_cannot(launch, delegate, tmp_path):
    gateway = await launch(delegate.settings(), env={"NOTIFY_SOCKET": str(tmp_path / "notify")})

    async def advice():
        status, out, said = await ask_restart(gateway)
        assert (status, out) == (1, "")
        return said

    assert "systemd manages" in await advice()
    await gateway.stop(signal.SIGKILL)
    assert "no gateway is running" in await advice()
    older = StateFolder(gateway.folder / "state")  # all that an older release does to the folder
    older.announce(gateway.url)
    assert "too old" in await advice()
    older.release()


@pytest.mark.parametrize(("number", "on_stop"), [(signal.SIGUSR2, "end"), (signal.SIGTERM, "detach")])
async def test_a_detaching_stop_waits_only_until_a_relay_can_be_rejoined(launch, delegate, number, on_stop):
    gateway = await launch(delegate.settings(), limits={"drain_secs": 600}, gateway={"on_stop": on_stop})
    go = hold_back(delegate, update)
    task = await gateway.submit("x")
    await until(lambda: delegate.got("TASK_SUBMIT"))
    gateway.process.send_signal(number)
    await until(lambda: gateway.logged("draining"))
    assert (await gateway.get("/readyz")).status == 503
    go.set()
    assert await asyncio.wait_for(gateway.exited(), 45) == 0
    delegate.on["TASK_UPDATE"] = result
    await gateway.start()
    assert ((await gateway.ended(task))["state"], len(delegate.got("TASK_SUBMIT"))) == ("completed", 1)


@pytest.mark.slow
async def test_under_socket_activation_sigusr2_refuses_nobody(tmp_path, delegate):
    address, go = f"127.0.0.1:{free_port()}", hold_back(delegate)
    twice = """for _ in 1 2; do /bin/sh -c 'LISTEN_PID=$$ exec "$@"' - "$@" || exit; done"""
    options = {"limits": {"drain_secs": 60}, "env": {"SYSTEMD_LOG_LEVEL": "warning"}}
    async with WrappedGateway(tmp_path, {"worker": delegate.settings()}, **options) as gateway:
        await gateway.spawn(program("systemd-socket-activate"), f"--listen={address}", "/bin/sh", "-c", twice, "-")
        gateway.url = f"http://{address}"
        await until(lambda: psutil.Process(gateway.process.pid).net_connections())
        before = asyncio.create_task(gateway.run("before"))
        await until(lambda: delegate.got("TASK_SUBMIT"))
        gateway.main.send_signal(signal.SIGUSR2)
        await until(lambda: gateway.logged("draining"))
        during = asyncio.create_task(gateway.run("during"))
        go.set()
        assert [(await one)["state"] for one in (before, during)] == ["completed"] * 2
        assert (await gateway.stop(), len(gateway.logged("ready"))) == (0, 2)


@pytest.mark.slow
async def test_below_pid_1_it_restarts_and_hears_sigusr2(tmp_path, delegate):
    options = ("--map-root-user", "--pid", "--fork", "--mount-proc")
    async with WrappedGateway(tmp_path, {"worker": delegate.settings()}) as gateway:
        await gateway.start(program("unshare", *options, "true"), *options)
        await restart(gateway)
        assert (await gateway.run("x"))["state"] == "completed"
        assert (await gateway.stop(signal.SIGUSR2), gateway.logged("draining")[0]["detach"]) == (0, True)


@pytest.mark.slow
async def test_a_child_from_before_the_exec_leaves_no_zombie(installed, launch, delegate, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    child = f"os.posix_spawn('/bin/cat', ['cat', {str(pipe)!r}], {{}})"
    installed(f"import os\nif sys.argv[1] == 'serve': {child}")
    gateway = await launch(delegate.settings())
    installed()
    [child] = psutil.Process(gateway.process.pid).children()
    await restart(gateway)
    Path(pipe).write_bytes(b"")
    await until(lambda: not psutil.pid_exists(child.pid))
