"""Reading lines without holding up the event loop."""

import asyncio
import os
import sys
import termios
from contextlib import suppress


class Keyboard:
    def __init__(self) -> None:
        self._typed = b""

    async def line(self, prompt: str) -> str:
        """Raises EOFError at the end of input. Cancelling it loses nothing that was entered."""
        print(prompt, end="", file=sys.stderr, flush=True)
        while b"\n" not in self._typed:
            await self._readable()
            data = os.read(0, 65536)
            if not data and not self._typed:
                print(file=sys.stderr)
                raise EOFError
            self._typed += data or b"\n"
        line, _, self._typed = self._typed.partition(b"\n")
        if not sys.stdin.isatty():
            print(file=sys.stderr)
        return line.decode(errors="replace").strip()

    async def rest(self) -> bytes:
        pieces = [self._typed]
        while True:
            await self._readable()
            if not (data := os.read(0, 2**20)):
                return b"".join(pieces)
            pieces.append(data)

    def discard(self) -> None:
        """What was typed before a question was shown must not answer it."""
        if sys.stdin.isatty():
            termios.tcflush(0, termios.TCIFLUSH)
            self._typed = b""

    async def _readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with suppress(PermissionError):  # a regular file cannot be watched, and is always ready
            loop.add_reader(0, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(0)
