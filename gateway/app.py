"""Wiring: from a config to a gateway that listens, and back down in order."""

import asyncio
import gc
import resource
import secrets
import signal
import socket
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from msgspec import Struct

from gateway import __version__, allocator, logs, metrics, service, traces
from gateway.background import Background
from gateway.config import reload
from gateway.config.load import load_config
from gateway.config.schema import LOCAL, Caller, Config
from gateway.config.secrets import ensure_local_secret
from gateway.core.gateway import Gateway
from gateway.doors.agent_tools import server as tools
from gateway.doors.http_doors import HttpDoors
from gateway.http import server
from gateway.model.codes import NotYet, SetupError
from gateway.processes import own
from gateway.restart.control import Answer
from gateway.restart.handover import Handover
from gateway.restart.requests import Restarts
from gateway.store import settings
from gateway.store.admin import open_store
from gateway.store.engine.database import StoreUnavailable
from gateway.store.engine.folder import FolderBusy, StateFolder, announced_url
from protocol.ids import new_id

log = structlog.get_logger()

_FOLDER_WAIT_SECS, _FOLDER_POLL_SECS = 15, 0.05
_TICK_SECS = 0.25
_PAUSE_SECS = 5  # which is worth a line in the log
_MOST_FILES = 2**18


class Running(Struct):
    gateway: Gateway
    folder: StateFolder
    http: server.Server
    listeners: Sequence[socket.socket]
    urls: list[str]


@asynccontextmanager
async def running(
    config: Config, patience_secs: float = 0, passed: Sequence[socket.socket] = (), handover: Handover | None = None
) -> AsyncIterator[Running]:
    """Only `serve` gives a `handover`. A command that is its own gateway leaves no turn behind."""
    is_daemon, handover = handover is not None, handover or Handover()
    handover.check_state_dir(config.gateway.state_dir)
    async with AsyncExitStack() as stack:
        folder = await _hold_folder(config.gateway.state_dir, patience_secs, handover.lock)
        stack.callback(folder.release)
        database, shared = await open_store(config)
        stack.push_async_callback(database.close)
        mode, kept = config.gateway.socket_mode, handover.listeners_for(config.gateway.listen)
        listeners = passed or [
            stack.enter_context(server.bind(address, mode, one.descriptor if one else None))
            for address, one in zip(config.gateway.listen, kept, strict=True)
        ]
        reload.check_certificates(config)
        urls = [server.address_of(listener).url(bool(config.gateway.tls_cert)) for listener in listeners]
        doors = await stack.enter_async_context(AsyncExitStack())  # closed after the gateway, to give last answers
        try:
            made_id = await database.write(settings.get_or_set, "id", f"ldp:delegate:gateway-{new_id()[-12:]}")
            tool_key = await database.write(settings.get_or_set, "tool_key", secrets.token_hex(32))
            id = config.gateway.id or made_id
            gateway = Gateway(_with_a_caller(config), id, database, shared, folder.lease, tool_key, is_daemon=is_daemon)
            gateway.config.served_at = next((url for url in urls if url.startswith("http")), None)
            open_tools = await doors.enter_async_context(tools.serving(gateway))
            await folder.wait_for_leftovers()
            stack.push_async_callback(gateway.close)
            await gateway.start()
            open_tools()  # only now are the turns that call them rejoined
        except (StoreUnavailable, OSError) as error:
            if shared and isinstance(error, StoreUnavailable):
                raise NotYet(f"gateway.database: cannot write in PostgreSQL: {error}; check the server") from None
            raise SetupError(f"cannot write in {config.gateway.state_dir}: {error}; check its disk and owner") from None
        http = server.Server(gateway.config, gateway.shares, HttpDoors(gateway), listeners)
        doors.push_async_callback(http.close)
        await http.start()
        for listener, one in zip(listeners, kept, strict=False):
            await http.adopt(listener, one.connections if one else ())
        yield Running(gateway, folder, http, listeners, urls)


async def serve(config: Config, handover: Handover) -> None:
    """Run until a signal stops it or it is asked to restart, then drain. SIGHUP reloads."""
    stops, hangup, chores = asyncio.Queue[signal.Signals](), asyncio.Event(), Background()
    for number in service.STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, number)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    service.admit_signals()
    _raise_open_file_limit()
    allocator.return_large_buffers()
    passed = service.passed_sockets()
    _check_anonymous(config, passed)
    _start_traces(config)
    metrics.enabled = config.gateway.metrics != "off"
    metrics.CONFIG_OK.set(1)
    chores.keep(_tick)
    chores.keep(partial(allocator.collect_on_growth, own.resident_bytes))
    if handover.lock is not None:
        chores.start(own.reap(own.children()))
    async with running(config, _FOLDER_WAIT_SECS, passed, handover) as node:
        restarts = Restarts(node.gateway.config, node.folder, node.http, node.listeners, handover)
        node.folder.announce(node.urls[0])
        await node.gateway.delegates.pool.allow_spares(config.gateway.workspace_dir)
        gc.freeze()  # what exists by now lives for good, so the collector need not walk it again
        log.info("ready", urls=node.urls, id=node.gateway.id, version=__version__, state=str(config.gateway.state_dir))
        service.notify("READY=1")
        handover.answer(Answer(version=__version__))
        reloading = chores.keep(partial(_reload_on, hangup, node, passed))
        stop, successor = chores.start(stops.get()), None
        await _unless(stop, restarts.wait())
        reloading.cancel()
        node.gateway.delegates.pool.allows_spares = False
        if not stop.done():
            log.info("restarting", tasks=len(node.gateway.runs))
            await _unless(stop, _drain_for_restart(node))
        if stop.done():
            await _unless(chores.start(stops.get()), _drain(node, stop.result(), passed))
            restarts.close()
        else:
            stop.cancel()
            successor = restarts.hand_over()
        node.http.stop_accepting()
    await chores.finish()
    traces.flush()
    if successor:
        await _become(successor, stops)
    log.info("stopped")


def check_takeover(config: Config, handover: Handover) -> None:
    """All of a start that can be tried while the gateway before still runs."""
    handover.check_state_dir(config.gateway.state_dir)
    reload.check_certificates(config)
    _start_traces(config)
    with ExitStack() as stack:
        for address, kept in zip(config.gateway.listen, handover.listeners_for(config.gateway.listen), strict=True):
            if not kept:
                stack.enter_context(server.bind(address, config.gateway.socket_mode))


async def _unless(stop: asyncio.Task[signal.Signals], work: Coroutine[Any, Any, None]) -> None:
    """Do the work, which a signal cuts short."""
    working = asyncio.create_task(work)
    await asyncio.wait([stop, working], return_when=asyncio.FIRST_COMPLETED)
    working.cancel()
    with suppress(asyncio.CancelledError):
        await working


async def _drain(node: Running, number: signal.Signals, passed: Sequence[socket.socket]) -> None:
    detach = number == signal.SIGUSR2 or (number == signal.SIGTERM and node.gateway.config.gateway.on_stop == "detach")
    node.gateway.detaching = detach  # a second signal may come before the drain begins
    log.info("draining", tasks=len(node.gateway.runs), detach=detach)
    service.notify("STOPPING=1")
    if detach and passed:  # systemd keeps these sockets for the next gateway, so nobody need be refused
        await node.http.wind_down(detach=False)
    await node.gateway.drain(detach=detach)


async def _drain_for_restart(node: Running) -> None:
    await node.http.wind_down(detach=True)
    await node.gateway.drain(detach=True)


async def _become(successor: Handover, stops: asyncio.Queue[signal.Signals]) -> None:
    """A signal that came too late for this gateway is for the next."""
    logs.close()
    service.hold_signals()
    await asyncio.sleep(0.001)  # for one that the loop has been told of, but has not yet handled
    while not stops.empty():
        signal.raise_signal(stops.get_nowait())
    successor.execute()


async def _reload_on(hangup: asyncio.Event, node: Running, passed: Sequence[socket.socket]) -> None:
    config = node.gateway.config

    def read() -> Config:
        new = load_config(config.path)
        reload.check_certificates(new)
        _check_anonymous(new, passed)
        return replace(new, callers=_with_a_caller(replace(new, gateway=config.gateway)).callers)

    while await hangup.wait():
        hangup.clear()
        service.notify_reloading()
        problem = None
        try:
            waiting = reload.adopt(config, await asyncio.to_thread(read))
            metrics.enabled = config.gateway.metrics != "off"
            await asyncio.gather(node.http.reloaded(), node.gateway.reloaded())
            (log.warning if waiting else log.info)("reloaded", needs_restart=waiting)
        except (SetupError, StoreUnavailable, OSError, ValueError) as error:
            log.warning("reload_failed", problem=(problem := str(error)))
        except Exception:  # systemd waits to be told that the reload is over
            log.exception("reload_failed", problem=(problem := "the gateway failed on it; see its log"))
        metrics.CONFIG_OK.set(not problem)
        service.notify("READY=1\nSTATUS=" + (f"the last reload failed: {' '.join(problem.split())}" if problem else ""))


async def _tick() -> None:
    """From the event loop, so that a loop which hangs misses the watchdog."""
    watchdog_secs = service.watchdog_secs()
    secs = min(_TICK_SECS, (watchdog_secs or 1) / 4)
    while True:
        began = time.perf_counter()
        await asyncio.sleep(secs)
        metrics.observe(metrics.LOOP_LAG_SECS, lag := max(0, time.perf_counter() - began - secs))
        if lag > _PAUSE_SECS:
            log.warning("paused", secs=round(lag, 1))
        if watchdog_secs:
            service.notify("WATCHDOG=1")


def _start_traces(config: Config) -> None:
    try:
        if url := config.gateway.otlp_url:
            traces.export_to(url, config.gateway.node or socket.gethostname())
    except ImportError:
        raise SetupError("gateway.otlp_url needs OpenTelemetry; install ldp-gateway with its `otel` extra") from None


def _check_anonymous(config: Config, passed: Sequence[socket.socket]) -> None:
    for address in map(server.address_of, passed):
        if config.gateway.allow_anonymous and not address.is_local:
            raise SetupError(f"gateway.allow_anonymous: the passed socket {address} is not loopback; turn it off")


async def _hold_folder(path: Path, patience_secs: float, lock: int | None) -> StateFolder:
    """Lock the state folder. Wait if a one-off command has it, but not for a daemon, which announces its URL."""
    for turn in range(int(patience_secs / _FOLDER_POLL_SECS)):
        with suppress(FolderBusy):
            return StateFolder(path, lock)
        if announced_url(path):
            break
        if not turn:
            log.info("waiting_for_state_folder", state=str(path))
        await asyncio.sleep(_FOLDER_POLL_SECS)
    return StateFolder(path, lock)


def _with_a_caller(config: Config) -> Config:
    if config.callers:
        return config
    if config.gateway.database:
        log.warning("no_callers", problem="each node makes its own secret", fix="give all nodes the same [callers]")
    try:
        secret = ensure_local_secret(config.gateway.state_dir)
    except ValueError as error:
        raise SetupError(str(error)) from None
    return replace(config, callers=(Caller(name=LOCAL, id="*", secret=secret, token=secret, operator=True),))


def _raise_open_file_limit() -> None:
    """Each waiting task holds two sockets, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, _MOST_FILES if hard < 0 else min(hard, _MOST_FILES)), hard)
        )
