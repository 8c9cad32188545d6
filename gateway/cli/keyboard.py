"""Reading lines without holding up the event loop: with editing on a terminal, and plainly from a pipe."""

import asyncio
import os
import select
import sys
import termios
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession


class Interrupted(Exception):
    """Ctrl-C at a prompt."""


class Keyboard:
    def __init__(self) -> None:
        self.is_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        self._ahead = b""

    async def line(self, prompt: str) -> str:
        """The next line, even one that was typed ahead. Raises EOFError at the end of input."""
        if self.is_terminal and not self._ahead:
            edited = await self._editor.prompt_async(prompt, handle_sigint=False)
            self._take_lines_from_editor()
            return edited.strip()
        print(prompt, end="", file=sys.stderr, flush=True)
        while b"\n" not in self._ahead:
            if not (data := await self.read()) and not self._ahead:
                print(file=sys.stderr)
                raise EOFError
            self._ahead += data or b"\n"
        line, _, self._ahead = self._ahead.partition(b"\n")
        print(line.decode(errors="replace") if self.is_terminal else "", file=sys.stderr)
        return line.decode(errors="replace").strip()

    async def reply(self, prompt: str) -> str:
        """On a terminal, what was typed before a question was shown cannot answer it, and is kept for later."""
        if not self.is_terminal:
            return await self.line(prompt)
        self._take_typed_lines()
        termios.tcflush(0, termios.TCIFLUSH)
        return (await _new_editor().prompt_async(prompt, handle_sigint=False)).strip()

    async def agrees(self, question: str) -> bool:
        with suppress(Interrupted, EOFError):
            return (await self.reply(f"{question} [y/N] ")).lower() in ("y", "yes")
        return False

    def has_typed_ahead(self) -> bool:
        """Whether a person has already typed the whole of the next line."""
        if self.is_terminal:
            self._take_typed_lines()
        return self.is_terminal and bool(self._ahead)

    def put_back(self, line: str) -> None:
        self._ahead = line.encode() + b"\n" + self._ahead

    async def rest(self) -> bytes:
        pieces = [self._ahead]
        while data := await self.read():
            pieces.append(data)
        return b"".join(pieces)

    def _take_typed_lines(self) -> None:
        while select.select([0], [], [], 0)[0] and (typed := os.read(0, 65536)):
            self._ahead += typed if typed.endswith(b"\n") else b""

    def _take_lines_from_editor(self) -> None:
        """Those that came in one burst with the line that it has just given."""
        from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead

        keys = get_typeahead(self._editor.input)
        end = max((number for number, key in enumerate(keys, 1) if key.data in ("\r", "\n")), default=0)
        self._ahead += "".join(key.data for key in keys[:end]).replace("\r", "\n").encode(errors="replace")
        store_typeahead(self._editor.input, keys[end:])

    @cached_property
    def _editor(self) -> "PromptSession[str]":
        return _new_editor()

    async def read(self) -> bytes:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with suppress(PermissionError):  # a regular file cannot be watched, and is always ready
            loop.add_reader(0, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(0)
        return os.read(0, 2**20)


def _new_editor() -> "PromptSession[str]":
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession(output=create_output(sys.stderr), interrupt_exception=Interrupted)
