"""An agent's process, seen from the gateway: its pipes, its end, and stopping it."""

import asyncio
import importlib.util
import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from protocol import jsontext

_KEEPER = str(Path(__file__).with_name("old_keeper.py"))
_STDERR_TAIL_BYTES = 2000
_PIPE_GRACE_SECS = 0.5


class AgentProcess(asyncio.SubprocessProtocol):
    """Calls `on_output` with its stdout, in order, and `on_exit` once after the last of it."""

    def __init__(self, on_output: Callable[[bytes], None], on_exit: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._on_exit = on_exit
        self._stderr = b""
        self._stdout_closed = asyncio.Event()
        self._keeper_exited = asyncio.Event()

    async def start(self, command: Sequence[str], env: Mapping[str, str], cwd: Path, lease: int) -> None:
        """A program that cannot be run is reported through `on_exit`."""
        ours, theirs = socket.socketpair()
        with theirs:
            reports, self._control = await asyncio.open_connection(sock=ours)
            try:
                self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    *(sys.executable, "-I", "-S", _KEEPER, str(theirs.fileno()), _psutil_folder()),
                    env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                    pass_fds=(theirs.fileno(), lease),
                    start_new_session=True,
                )
            except BaseException:
                self._control.close()
                raise
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self._control.write(jsontext.encode({"command": command, "env": env, "cwd": str(cwd)}) + b"\n")
        self._watching = asyncio.create_task(self._watch(reports))

    def write(self, data: bytes) -> int:
        """Returns how many bytes the agent has yet to read."""
        if self._stdin.is_closing():
            return 0
        self._stdin.write(data)
        return self._stdin.get_write_buffer_size()

    async def stop(self) -> None:
        """Close its stdin; the keeper follows with SIGTERM and SIGKILL. Returns when no descendant is left."""
        self._stdin.close()
        if not self._control.is_closing():
            with suppress(OSError):
                self._control.write_eof()
        await asyncio.shield(self._watching)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._on_output(data)
        else:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._stdout_closed.set()

    def process_exited(self) -> None:
        self._keeper_exited.set()

    async def _watch(self, reports: asyncio.StreamReader) -> None:
        facts: dict[str, object] = {}
        with suppress(OSError):
            while not facts.keys() & {"exit", "error"} and (line := await reports.readline()):
                facts |= jsontext.loads(line)
        if facts.keys() == {"pid"}:  # somebody killed the keeper, so its group is all that we can still reach
            with suppress(OSError):
                os.killpg(cast(int, facts["pid"]), signal.SIGKILL)
        with suppress(TimeoutError):  # a child of the agent may hold the pipe open
            await asyncio.wait_for(self._stdout_closed.wait(), _PIPE_GRACE_SECS)
        self._on_exit(self._describe(facts))
        await self._keeper_exited.wait()
        self._control.close()
        self._transport.close()

    def _describe(self, facts: dict[str, object]) -> str:
        if "error" in facts:
            return f"could not be started: {facts['error']}"
        status = facts.get("exit")
        how = "was killed"
        if isinstance(status, int):
            how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        tail = self._stderr.decode(errors="replace").strip()
        return f"{how}; its last output on stderr: {tail}" if tail else how


def _psutil_folder() -> str:
    spec = importlib.util.find_spec("psutil")
    assert spec and spec.origin
    return str(Path(spec.origin).parent.parent)
