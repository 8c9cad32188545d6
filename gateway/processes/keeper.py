"""The parent of one agent. It owns the pipes, keeps a turn's lines, and in the end leaves no descendant.

It is a program of its own, which outlives the gateway. It imports all that it needs at its start, as an upgrade may
replace the files under it, and little besides, as there is one for each agent.
"""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gateway.processes.backlog import Backlog
from gateway.processes.channel import BATCH_BYTES, VERSION, Channel, Kind, peer_of
from gateway.processes.family import ADOPTS_ORPHANS, Family
from gateway.processes.pipes import Pipes

_NEVER = float("inf")
_GATHER_SECS, _QUICK_READS = 0.001, 8
_IN_FLIGHT_BYTES = 4 * BATCH_BYTES
_LAST_READS = 256  # more than a socket can hold
_ORDER_SECS, _FAREWELL_SECS = 60, 2


class Keeper:
    def __init__(
        self, server: socket.socket, signals: socket.socket, client: Channel, family: Family, limits: dict[str, Any]
    ) -> None:
        self._server, self._signals, self._family, self._limits = server, signals, family, limits
        self._pipes = Pipes(family.agent)
        self._lines = Backlog()
        self._read_at, self._quick_reads = 0.0, 0
        self._ending: dict[str, Any] | None = None

        self._label: str | None = None
        self._keys: set[str] = set()
        self._committed = 0

        self._channels = [client]
        self._evicted: set[Channel] = set()
        self._awaiting_exit: list[Channel] = []
        self._client: Channel | None = None
        self._is_sending = False
        self._unreported = 0

        self._clearing: Iterator[float] | None = None
        self._is_clear = self._is_stopping = False
        self._step_at = self._stop_at = self._leave_at = _NEVER
        self._count_at = 0.0
        self._attach(client)

    def run(self) -> None:
        while not (self._is_stopping and self._is_clear and (not self._client or time.monotonic() >= self._leave_at)):
            self._wait()
            self._follow_clock()
            self._feed()
            self._collect()
            self._deliver()

    def _wait(self) -> None:
        pipes = self._pipes
        readers: list[Any] = [self._signals, *self._channels, self._server]
        writers: list[Any] = [channel for channel in self._channels if channel.unsent]
        secs = min(self._step_at, self._stop_at, self._leave_at) - time.monotonic()
        if not pipes.stderr.closed:
            readers.append(pipes.stderr)
        if not self._ending and self._make_room():
            if self._is_clear:
                secs = 0
            elif not pipes.stdout.closed:
                readers.append(pipes.stdout)
        if pipes.unwritten:
            writers.append(pipes.stdin)
        if self._client and self._is_sending and self._lines.sent < self._lines.size:
            writers.append(self._client)
        readable, writable, _ = select.select(readers, writers, [], max(0, min(secs, 3600 if ADOPTS_ORPHANS else 1)))
        for channel in list(self._channels):
            if channel in writable and channel.unsent:
                channel.flush()
            if channel in readable:
                self._hear(channel)
        if self._server in readable:
            self._accept()
        if pipes.stderr in readable:
            pipes.read_stderr()
        if self._signals in readable:
            if set(self._signals.recv(256)) != {signal.SIGCHLD}:
                self._stop()
            if not self._family.reap():
                self._clear()

    def _accept(self) -> None:
        with suppress(OSError):
            if channel := _greet(self._server.accept()[0]):
                self._channels.append(channel)

    def _hear(self, channel: Channel) -> bool:
        if channel.at_eof:
            return False
        heard = channel.receive()
        while frame := channel.next_frame():
            if channel not in self._evicted:
                with suppress(ValueError, TypeError, KeyError):  # a frame that makes no sense must not cost the turn
                    self._obey(channel, *frame)
        if channel.at_eof:
            self._drop(channel)
        return heard

    def _obey(self, channel: Channel, kind: int, payload: bytes) -> None:
        if kind == Kind.STOP:
            self._stop()
        elif channel is not self._client:
            if kind == Kind.ATTACH:
                self._attach(channel)
        elif kind == Kind.WRITE:
            self._write(payload)
        elif kind == Kind.REPLAY:
            self._is_sending = True
        elif kind == Kind.COMMITTED:
            self._committed = max(self._committed, json.loads(payload))
        elif kind == Kind.HOLD:
            hold = json.loads(payload)
            self._limits = hold["limits"]
            self._begin(hold["label"], hold["after"])
        elif kind in (Kind.RELEASE, Kind.DELIVERED):
            self._begin(None, json.loads(payload))

    def _begin(self, label: str | None, after: int) -> None:
        self._lines.forget(after)
        self._label, self._keys, self._committed = label, set(), 0

    def _write(self, payload: bytes) -> None:
        end = payload.index(b"\n")
        if (key := json.loads(payload[:end])) is not None:
            self._keys.add(key)  # the client knows them all, and sends none twice
        self._pipes.unwritten += memoryview(payload)[end + 1 :]

    def _attach(self, channel: Channel) -> None:
        for _ in range(_LAST_READS):  # what the older client has already sent still counts
            if not (self._client and self._hear(self._client)):
                break
        if self._is_stopping:
            return
        if self._client:
            self._client.send(Kind.EVICTED)
            self._evicted.add(self._client)
        self._client, self._is_sending, self._stop_at = channel, False, _NEVER
        self._lines.sent = self._unreported = 0
        state = {
            "label": self._label,
            "keys": list(self._keys),
            "last_line": self._lines.forgotten,
            "kept_through": self._lines.last if self._label else 0,
            "unwritten": len(self._pipes.unwritten),
            "group": None if self._is_clear else self._family.agent.pid,
        }
        channel.send(Kind.STATE, state)

    def _drop(self, channel: Channel) -> None:
        self._channels.remove(channel)
        self._evicted.discard(channel)
        if channel is self._client:
            self._client = None
            if self._label is None or not self._limits["detached_secs"]:
                self._stop()
            elif not self._is_stopping:
                self._stop_at = time.monotonic() + self._limits["detached_secs"]
        if self._is_stopping:
            self._awaiting_exit.append(channel)  # it may have closed only its sending half
        else:
            channel.socket.close()

    def _stop(self) -> None:
        self._is_stopping, self._stop_at = True, _NEVER
        self._clear()

    def _clear(self) -> None:
        if not self._clearing:
            self._clearing, self._step_at = self._family.end(), 0

    def _follow_clock(self) -> None:
        now = time.monotonic()
        if now >= self._stop_at:
            self._stop()
        if not ADOPTS_ORPHANS and now >= self._count_at:
            self._family.count()
            self._count_at = now + 1
        if self._clearing and now >= self._step_at:
            self._step_at = now + next(self._clearing, _NEVER)
            self._is_clear = self._step_at == _NEVER
            if self._is_clear and self._client:
                self._client.send(Kind.CLEARED)
        if self._is_stopping and self._is_clear:
            self._leave_at = min(self._leave_at, now + _FAREWELL_SECS)

    def _feed(self) -> None:
        self._unreported += self._pipes.write()
        if self._clearing and not self._pipes.unwritten:
            self._pipes.stdin.close()
        if self._client and self._unreported >= BATCH_BYTES // 2:
            self._client.send(Kind.TAKEN, self._unreported)
            self._unreported = 0

    def _make_room(self) -> bool:
        lines = self._lines
        if self._is_stopping:  # nobody will ask for a line again
            if not self._client:
                lines.sent = lines.size
            lines.forget_sent()
        if self._label is None:
            return lines.size < _IN_FLIGHT_BYTES
        bound: int = max(1, self._limits["kept_bytes"])
        lines.shrink(bound, self._committed, only_sent=self._client is not None)
        return lines.size < bound

    def _collect(self) -> None:
        if self._ending or not self._make_room():
            return
        pipes, limit = self._pipes, self._limits["line_bytes"]
        self._gather()
        if data := pipes.read():
            self._note_read(len(data))
            if not self._lines.add(data, limit):
                self._ending = {"line_bytes": limit}
                pipes.stdout.close()
                self._clear()
        elif self._is_clear or (pipes.stdout.closed and self._family.status is not None):
            self._lines.finish_line()
            pipes.read_stderr()
            self._ending = {"status": self._family.status, "stderr": pipes.stderr_tail.decode(errors="replace")}

    def _note_read(self, size: int) -> None:
        now = time.monotonic()
        is_trickle = now - self._read_at < 2 * _GATHER_SECS and size < BATCH_BYTES // 2
        self._read_at, self._quick_reads = now, self._quick_reads + 1 if is_trickle else 0

    def _gather(self) -> None:
        """In a flood of small lines, let the pipe fill a little. A wake-up costs more than a line does."""
        if self._quick_reads >= _QUICK_READS and time.monotonic() - self._read_at < _GATHER_SECS:
            time.sleep(_GATHER_SECS)

    def _deliver(self) -> None:
        if not (self._client and self._is_sending):
            return
        if not self._client.unsent and (batch := self._lines.next_batch(BATCH_BYTES)):
            self._client.send_bytes(Kind.OUTPUT, batch)
        if self._ending and self._lines.sent == self._lines.size:
            self._client.send(Kind.END, self._ending)
            self._is_sending = False


def main() -> None:
    """Its first client is on stdin, and sends the order there, so that no secret is in an argument or a file."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    if os.fork():  # whoever started it need not stay to collect it
        os._exit(0)
    os.setsid()
    client = _greet(socket.socket(fileno=os.dup(0)))
    with open(os.devnull, "r+b") as nowhere:
        for stream in (0, 1, 2):
            os.dup2(nowhere.fileno(), stream)
    if not client or not (frame := _await_frame(client)) or frame[0] != Kind.START:
        return
    order = json.loads(frame[1])
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    server = socket.socket(socket.AF_UNIX)
    try:
        os.chdir(order["folder"])  # the whole path may be too long for a socket's name
        server.bind(order["socket"])
        os.chmod(order["socket"], 0o600)
        server.listen()
        server.setblocking(False)
    except OSError as error:
        client.send(Kind.FAILED, f"cannot listen in {order['folder']}: {error}")
        return
    try:
        _keep(server, signals, client, order)
    finally:
        _remove(order["socket"])


def _keep(server: socket.socket, signals: socket.socket, client: Channel, order: dict[str, Any]) -> None:
    try:
        family = Family(order["command"], order["env"], order["cwd"])
    except (OSError, ValueError, IndexError) as error:
        client.send(Kind.STATE, {})
        if _await_frame(client):
            client.send(Kind.END, {"error": str(error)})
        return
    keeper = Keeper(server, signals, client, family, order["limits"])
    try:
        keeper.run()
    except BaseException:
        for secs in family.end():
            time.sleep(secs)
        raise
    _remove(order["socket"])
    os._exit(0)  # the connections close with the process, and not before


def _remove(name: str) -> None:
    with suppress(OSError):
        os.unlink(name)


def _greet(connection: socket.socket) -> Channel | None:
    if peer_of(connection)[1] != os.geteuid():
        connection.close()
        return None
    channel = Channel(connection)
    channel.send(Kind.HELLO, VERSION)
    return channel


def _await_frame(channel: Channel) -> tuple[int, bytes] | None:
    while not (frame := channel.next_frame()):
        if channel.at_eof or not select.select([channel], [], [], _ORDER_SECS)[0]:
            return None
        channel.receive()
    return frame
