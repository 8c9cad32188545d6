"""Wiring: from a config to a gateway that listens, and back down in order."""

import asyncio
import gc
import resource
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import structlog
from msgspec import Struct
from msgspec.structs import replace

from gateway import __version__
from gateway.config import reload
from gateway.config.schema import Caller, Config
from gateway.config.secrets import ensure_local_secret
from gateway.core.gateway import Gateway
from gateway.http import server
from gateway.model.codes import SetupError
from gateway.store import settings
from gateway.store.database import StoreUnavailable
from gateway.store.folder import FolderBusy, StateFolder, announced_url
from gateway.store.sqlite import SqliteDatabase
from gateway.tools import server as tools
from protocol.ids import new_id

log = structlog.get_logger()

_FOLDER_WAIT_SECS, _FOLDER_POLL_SECS = 15, 0.05


class Running(Struct):
    gateway: Gateway
    folder: StateFolder
    urls: list[str]


@asynccontextmanager
async def running(config: Config, patience_secs: float = 0) -> AsyncIterator[Running]:
    async with AsyncExitStack() as stack:
        folder = await _hold_folder(config.gateway.state_dir, patience_secs)
        stack.callback(folder.release)
        database = await asyncio.to_thread(SqliteDatabase, folder.database)
        stack.push_async_callback(database.close)
        listeners = [
            stack.enter_context(server.bind(address, config.gateway.socket_mode)) for address in config.gateway.listen
        ]
        reload.check_certificates(config)
        urls = [server.address_of(listener).url(bool(config.gateway.tls_cert)) for listener in listeners]
        doors = await stack.enter_async_context(AsyncExitStack())  # closed after the gateway, to give last answers
        try:
            made_id = await database.write(settings.get_or_set, "id", f"ldp:delegate:gateway-{new_id()[-12:]}")
            gateway = Gateway(_with_a_caller(config), config.gateway.id or made_id, database, folder.lease)
            await doors.enter_async_context(tools.serving(gateway))
            await folder.wait_for_leftovers()
            stack.push_async_callback(gateway.close)
            await gateway.start()
        except (StoreUnavailable, OSError) as error:
            raise SetupError(f"cannot write in {config.gateway.state_dir}: {error}; check its disk and owner") from None
        http = server.Server(gateway, listeners)
        doors.push_async_callback(http.close)
        await http.start()
        yield Running(gateway, folder, urls)


async def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT, then drain. A second signal cuts the drain short."""
    signals = asyncio.Semaphore(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.release)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, log.info, "sighup_ignored")
    _raise_open_file_limit()
    async with running(config, _FOLDER_WAIT_SECS) as node:
        node.folder.announce(node.urls[0])
        gc.freeze()  # what exists by now lives for good, so the collector need not walk it again
        gc.set_threshold(20_000)  # most of a task's objects are gone before the collector would look
        log.info("ready", urls=node.urls, id=node.gateway.id, version=__version__, state=str(config.gateway.state_dir))
        await signals.acquire()
        log.info("draining", tasks=len(node.gateway.runs))
        endings = [asyncio.create_task(node.gateway.drain()), asyncio.create_task(signals.acquire())]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for ending in endings:
            ending.cancel()
    log.info("stopped")


async def _hold_folder(path: Path, patience_secs: float) -> StateFolder:
    """A holder that has announced no address is a single command, which is worth waiting for."""
    for turn in range(int(patience_secs / _FOLDER_POLL_SECS)):
        with suppress(FolderBusy):
            return StateFolder(path)
        if announced_url(path):
            break
        if not turn:
            log.info("waiting_for_state_folder", state=str(path))
        await asyncio.sleep(_FOLDER_POLL_SECS)
    return StateFolder(path)


def _with_a_caller(config: Config) -> Config:
    if config.callers:
        return config
    try:
        secret = ensure_local_secret(config.gateway.state_dir)
    except ValueError as error:
        raise SetupError(str(error)) from None
    return replace(config, callers=(Caller(name="local", id="*", secret=secret, token=secret, operator=True),))


def _raise_open_file_limit() -> None:
    """Each waiting task holds two sockets, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))
