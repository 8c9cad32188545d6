"""The keeper's ends of an agent's stdin, stdout and stderr. Nothing here blocks."""

import os
import subprocess
from contextlib import suppress
from io import FileIO
from typing import cast

from gateway.processes.channel import BATCH_BYTES

_STDERR_TAIL_BYTES = 2000


class Pipes:
    def __init__(self, agent: subprocess.Popen[bytes]) -> None:
        streams = cast(list[FileIO], [agent.stdin, agent.stdout, agent.stderr])
        for stream in streams:
            os.set_blocking(stream.fileno(), False)
        self.stdin, self.stdout, self.stderr = streams
        self.unwritten = bytearray()
        self.stderr_tail = b""

    def write(self) -> int:
        """Pass on what stdin will take, and say how much. A closed one takes everything."""
        taken = len(self.unwritten)
        if taken and not self.stdin.closed:
            with suppress(OSError):
                taken = self.stdin.write(self.unwritten) or 0
        del self.unwritten[:taken]
        return taken

    def read(self) -> bytes:
        return _read(self.stdout)

    def read_stderr(self) -> None:
        self.stderr_tail = (self.stderr_tail + _read(self.stderr))[-_STDERR_TAIL_BYTES:]


def _read(stream: FileIO) -> bytes:
    if stream.closed:
        return b""
    if (data := stream.read(BATCH_BYTES)) == b"":
        stream.close()
    return data or b""
