"""A process under a keeper, seen from the gateway."""

import asyncio
import json
import os
import select
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import structlog
from msgspec import Struct, field, structs

from gateway.background import Signal
from gateway.processes.channel import BATCH_BYTES, Channel, Kind
from gateway.processes.spec import Cause, Ending, KeeperLimits, Listener

log = structlog.get_logger()

STOP_SECS = 5.0  # a keeper needs two, for an agent that obeys only SIGKILL
_FLUSH_SECS = 2


class State(Struct):
    label: str | None = None
    keys: set[str] = field(default_factory=set)
    last_line: int = 0
    kept_through: int = 0
    unwritten: int = 0
    group: int | None = None


class Process:
    """It uses the socket directly, as a transport may put off a write until after the gateway is killed."""

    def __init__(
        self, id: str, channel: Channel, state: State, listener: Listener, kill: Callable[[], Awaitable[None]]
    ) -> None:
        self.id = id
        self.label = state.label
        self.last_line = state.last_line
        self._kept_through = state.kept_through
        self._caught_up = Signal()
        self._keys = state.keys
        self._unwritten = state.unwritten
        self._group = state.group
        self._channel = channel
        self._listener = listener
        self._kill = kill
        self._unfinished = bytearray()
        self._unconfirmed_bytes = 0
        self._ending: Ending | None = None
        self._is_listening = self._is_stopping = self._has_let_go = self._awaits_room = False
        self._pause: asyncio.Future[None] | None = None
        self._may_pause = True
        self._closed = Signal()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(channel.fileno(), self._read)
        self._loop.call_soon(self._read)  # a frame may have come in with the state

    @property
    def keys(self) -> frozenset[str]:
        """Those written during this hold, by any attachment."""
        return frozenset(self._keys)

    def replay(self) -> None:
        """Begin to deliver: the kept lines, which follow `last_line`, then live ones, then the ending."""
        if not self._is_listening:
            self._is_listening = True
            if self._ending:
                self._loop.call_soon(self._listener.on_end, self._ending)
            self._send(Kind.REPLAY)

    async def catch_up(self, secs: float) -> None:
        """Wait until the lines that came before this attachment have been replayed."""
        if self.last_line < self._kept_through and not self._closed.is_set:
            await self._caught_up.wait(secs)

    def hold(self, label: str, limits: KeeperLimits) -> None:
        """Have the keeper forget earlier lines and keys, and keep each line after `last_line`, even if we die now."""
        self.label, self._keys = label, set()
        self._send(Kind.HOLD, {"label": label, "after": self.last_line, "limits": structs.asdict(limits)})
        self._flush_now()

    def committed(self, number: int) -> None:
        """The keeper may drop the lines up to this one when it needs room."""
        self._send(Kind.COMMITTED, number)

    def release(self) -> None:
        self.label, self._keys, self._unconfirmed_bytes = None, set(), 0
        self._send(Kind.RELEASE, self.last_line)
        self._let_go_if_done()

    def write(self, data: bytes, key: str | None = None) -> int:
        """Whole or not at all, and once for each key in a hold. Returns about how much the agent has yet to read."""
        if self._ending or self._is_stopping or not self._can_send():
            return 0
        if self.label is None:
            key = None
        if key not in self._keys:
            if key is not None:
                self._keys.add(key)
            self._unwritten += len(data)
            self._channel.send_bytes(Kind.WRITE, json.dumps(key).encode(), b"\n", data)
            self._watch_room()
        return max(0, self._unwritten - BATCH_BYTES)  # that much may be on its way, or not yet reported as taken

    def hurry(self, hurries: bool = True) -> None:
        """Read on, whatever the listener asks for."""
        self._may_pause = not (hurries or self._closed.is_set)
        if self._pause and hurries:
            self._pause.cancel()

    def detach(self) -> None:
        """Leave it with its keeper. The listener hears nothing more, and `stop` does nothing."""
        self._flush_now()
        self._close()

    async def stop(self) -> None:
        """Close its stdin; the keeper follows with SIGTERM and SIGKILL. Returns when no descendant is left."""
        if not self._is_stopping:
            self._is_stopping = True
            self.hurry()
            self._send(Kind.STOP)
            self._let_go_if_done()
        if not await self._closed.wait(STOP_SECS):
            await self._kill()
            if not await self._closed.wait(1):
                self._lose()

    def _can_send(self) -> bool:
        return not (self._closed.is_set or self._has_let_go)

    def _send(self, kind: Kind, value: Any = None) -> None:
        if self._can_send():
            self._channel.send(kind, value)
            self._watch_room()

    def _watch_room(self) -> None:
        if self._awaits_room != bool(self._channel.unsent):
            self._awaits_room = not self._awaits_room
            if self._awaits_room:
                self._loop.add_writer(self._channel.fileno(), self._flush)
            else:
                self._loop.remove_writer(self._channel.fileno())

    def _flush(self) -> None:
        self._channel.flush()
        self._watch_room()
        self._let_go_if_done()

    def _flush_now(self) -> None:
        """This waits only behind a large write, and a keeper always reads."""
        deadline = time.monotonic() + _FLUSH_SECS
        while self._can_send() and self._channel.unsent and (secs := deadline - time.monotonic()) > 0:
            room = select.poll()
            room.register(self._channel, select.POLLOUT)
            room.poll(secs * 1000)
            self._flush()

    def _let_go_if_done(self) -> None:
        """A keeper stays for a client that may still want something of it."""
        expects_output = self._is_listening and not self._ending
        done = not expects_output and (self._is_stopping or (self._ending and self.label is None))
        if done and self._can_send() and not self._channel.unsent:
            self._has_let_go = True
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        """One batch for each turn of the event loop."""
        began = time.thread_time()
        if not self._closed.is_set:
            self._channel.receive()
        while not self._closed.is_set and (frame := self._channel.next_frame()):
            match frame:
                case Kind.OUTPUT, data:
                    self._deliver(data)
                case Kind.TAKEN, count:
                    self._unwritten -= int(count)
                case Kind.CLEARED, _:
                    self._group = None
                case Kind.END, facts:
                    self._end(_ending_of(json.loads(facts)))
                case Kind.EVICTED, _:
                    self._close()
                    self._end(Ending(Cause.EVICTED, "was taken over by another gateway"))
        if self._channel.at_eof:
            self._lose()
        may_pause = self._may_pause and not (self._ending or self._pause)
        if may_pause and (wait := self._listener.on_batch(len(self._unfinished), time.thread_time() - began)):
            self._loop.remove_reader(self._channel.fileno())
            self._pause = asyncio.ensure_future(wait)
            self._pause.add_done_callback(self._resume)

    def _resume(self, pause: asyncio.Future[None]) -> None:
        self._pause = None
        if not pause.cancelled() and (error := pause.exception()):
            log.error("listener_fault", exc_info=error)
        if not self._closed.is_set:
            self._loop.add_reader(self._channel.fileno(), self._read)

    def _deliver(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join((self._unfinished, lines[0]))
            self._unfinished.clear()
        self._unfinished += rest
        for line in lines:
            if self._closed.is_set:
                return
            self.last_line += 1
            try:
                self._listener.on_line(self.last_line, line)
            except Exception:  # the rest of the batch must keep its numbers
                log.exception("listener_fault")
        if self.last_line >= self._kept_through:
            self._caught_up.set()
        self._unconfirmed_bytes += len(data)
        if lines and self.label is None and self._unconfirmed_bytes >= BATCH_BYTES:
            self._unconfirmed_bytes = 0
            self._send(Kind.DELIVERED, self.last_line)

    def _end(self, ending: Ending) -> None:
        if not self._ending:
            self._ending = ending
            self._let_go_if_done()
            if self._is_listening:
                self._listener.on_end(ending)

    def _lose(self) -> None:
        if self._closed.is_set:
            return
        if self._group:  # somebody killed the keeper, so the agent's group is all that we can still reach
            with suppress(OSError):
                os.killpg(self._group, signal.SIGKILL)
        self._close()
        self._end(Ending(Cause.KEEPER_LOST, "was killed"))

    def _close(self) -> None:
        if not self._closed.is_set:
            self._closed.set()
            self.hurry()
            self._loop.remove_reader(self._channel.fileno())
            self._loop.remove_writer(self._channel.fileno())
            self._channel.socket.close()


def _ending_of(facts: dict[str, Any]) -> Ending:
    if "error" in facts:
        return Ending(Cause.NOT_STARTED, f"could not be started: {facts['error']}")
    if "line_bytes" in facts:
        return Ending(Cause.LINE_TOO_LONG, f"wrote a line of more than {facts['line_bytes']} bytes")
    how = "was killed"
    if (status := facts["status"]) is not None:
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    tail = facts["stderr"].strip()
    return Ending(Cause.EXITED, f"{how}; its last output on stderr: {tail}" if tail else how, status)
