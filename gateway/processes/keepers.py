"""The keepers of one folder: starting, finding and stopping them."""

import asyncio
import errno
import json
import os
import re
import secrets
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import psutil
import structlog

from gateway.background import Signal
from gateway.processes.addresses import connect
from gateway.processes.attachment import STOP_SECS, Process, State
from gateway.processes.channel import VERSION, Channel, Kind, peer_of
from gateway.processes.spawn import spawn_keeper
from gateway.processes.spec import KeeperLimits, LaunchSpec, Listener

log = structlog.get_logger()

STARTER_VARIABLE = "LDP_KEEPERS_SOCKET"

_ID = re.compile(r"[0-9a-f]{32}")
_START_SECS, _ATTACH_SECS, _KILL_SECS = 60.0, 10.0, 3.0


class Keepers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    async def start(self, spec: LaunchSpec, limits: KeeperLimits, listener: Listener) -> Process:
        """Raises `OSError` if there is no keeper to be had. A program that cannot be run is an `Ending`."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.chmod(0o700)
        id = secrets.token_hex(16)
        order = {
            "folder": str(self._folder),
            "socket": self._path(id).name,
            "command": list(spec.command),
            "env": dict(spec.env),
            "cwd": str(spec.cwd.absolute()),
            "limits": msgspec.structs.asdict(limits),
        }
        channel = Channel(await _new_keeper())
        process = await self._join(id, channel, Kind.START, order, listener, _START_SECS)
        process.replay()
        return process

    async def attach(self, id: str, listener: Listener) -> Process | None:
        """None if there is no such keeper. One that is of an unknown version, or does not answer, is stopped."""
        if not (channel := self._connect(id)):
            return None
        try:
            return await self._join(id, channel, Kind.ATTACH, None, listener, _ATTACH_SECS)
        except OSError as error:
            log.warning("keeper_unusable", keeper=id, problem=str(error))
        await self.stop(id)
        return None

    async def stop(self, id: str) -> None:
        """Returns when no descendant is left."""
        if not (channel := self._connect(id)):
            return
        with channel.socket:
            channel.send(Kind.STOP)
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(STOP_SECS):
                    while True:
                        await _next_frame(channel)
        if not channel.at_eof:
            await self._kill(id)

    def ids(self) -> list[str]:
        """Of those that have a socket, be they alive or not."""
        return [path.stem for path in self._folder.glob("*.sock")]

    async def _join(
        self, id: str, channel: Channel, kind: Kind, request: object, listener: Listener, secs: float
    ) -> Process:
        try:
            async with asyncio.timeout(secs):
                if await _next_frame(channel) != (Kind.HELLO, b"%d" % VERSION):
                    raise OSError("the keeper is of another version than this gateway")
                channel.send(kind, request)
                answer, payload = await _next_frame(channel)
            if answer != Kind.STATE:
                raise OSError(f"the keeper {json.loads(payload)}")
            return Process(id, channel, msgspec.convert(json.loads(payload), State), listener, partial(self._kill, id))
        except BaseException as error:
            channel.socket.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"the keeper did not answer in {secs:g} s") from None
            raise

    async def _kill(self, id: str) -> None:
        """For a keeper that does not obey. The kernel says who listens on its socket, so no pid has to be stored."""
        if not (channel := self._connect(id)):
            return
        with channel.socket, suppress(psutil.Error, OSError):
            pid, uid = peer_of(channel.socket)
            if not pid or uid != os.geteuid():  # the pid is 0 from another pid namespace
                return
            keeper = psutil.Process(pid)
            while channel.receive():
                pass
            if not channel.at_eof:  # it still lives, so the pid was its own
                log.warning("keeper_killed", keeper=id)
                await asyncio.to_thread(_kill_with_descendants, keeper)
                self._path(id).unlink(missing_ok=True)

    def _connect(self, id: str) -> Channel | None:
        if not _ID.fullmatch(id):
            return None
        try:
            return Channel(connect(self._path(id)))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTSOCK):
                raise
        self._path(id).unlink(missing_ok=True)
        return None

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.sock"


async def _new_keeper() -> socket.socket:
    if starter := os.environ.get(STARTER_VARIABLE):
        try:
            return connect(Path(starter))
        except OSError as error:
            raise OSError(f"cannot reach {starter}: {error.strerror}; start ldp-gateway-keepers.service") from None
    ours, theirs = socket.socketpair()
    try:
        await asyncio.to_thread(spawn_keeper, theirs)
    except BaseException:
        ours.close()
        raise
    return ours


async def _next_frame(channel: Channel) -> tuple[int, bytes]:
    loop = asyncio.get_running_loop()
    while not (frame := channel.next_frame()):
        if channel.at_eof:
            raise ConnectionError("the keeper closed the connection")
        ready = Signal()
        loop.add_reader(channel.fileno(), ready.set)
        if channel.unsent:
            loop.add_writer(channel.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(channel.fileno())
            loop.remove_writer(channel.fileno())
        channel.flush()
        channel.receive()
    return frame


def _kill_with_descendants(keeper: psutil.Process) -> None:
    """The keeper goes last, as orphans come to it until then."""
    deadline = time.monotonic() + _KILL_SECS
    while living := [process for process in keeper.children(recursive=True) if _is_alive(process)]:
        for process in living:
            with suppress(psutil.Error):
                process.kill()
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    keeper.kill()
    while _is_alive(keeper) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
