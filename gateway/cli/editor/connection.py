"""JSON-RPC with the editor, on standard input and output."""

import asyncio
import os
import select
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from gateway.cli.keyboard import Keyboard
from gateway.cli.terminal import WORK_FAILED, fail
from protocol.acp import jsonrpc
from protocol.lines import LineTooLong

_LINE_BYTES = 2**27
NOT_FOUND = -32002
# Clients send a prompt again after -32603, and ask for a login after -32000. They leave this one to their user.
FAILED = -32050


class EditorError(Exception):
    def __init__(self, code: int, message: str, **data: object) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Editor:
    def __init__(self) -> None:
        self.takes_forms = False
        self._peer = jsonrpc.Peer[asyncio.Future[dict[str, Any]]](_LINE_BYTES)

    async def calls(self) -> AsyncIterator[jsonrpc.Call]:
        """Until it closes our input."""
        while data := await Keyboard().read():
            try:
                found = list(self._peer.feed(data))
            except LineTooLong:
                fail(f"the editor sent a message of more than {_LINE_BYTES} bytes", WORK_FAILED)
            for message in found:
                if isinstance(message, jsonrpc.Call):
                    yield message
                elif isinstance(message, jsonrpc.Noise):
                    self.write(jsonrpc.error(None, jsonrpc.PARSE_ERROR, "that line is no JSON-RPC message"))
                elif message.waiter.done():
                    pass
                elif message.error:
                    message.waiter.set_exception(EditorError(FAILED, f"the editor could not ask it: {message.error}"))
                else:
                    message.waiter.set_result(message.result)

    async def ask(self, method: str, params: object) -> dict[str, Any]:
        """Raises `EditorError` if it answers with an error."""
        answer: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        id = self._peer.next_id
        self.write(self._peer.request(method, params, answer))
        try:
            return await answer
        except asyncio.CancelledError:  # or its dialog would stay, and take an answer that counts for nothing
            self.write(jsonrpc.notification("$/cancel_request", {"requestId": id}))
            raise

    def update(self, session: str, update: dict[str, Any]) -> None:
        self.write(jsonrpc.notification("session/update", {"sessionId": session, "update": update}))

    def write(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # it has gone, and our input ends next
            left = memoryview(line)
            while left:
                try:
                    left = left[os.write(sys.stdout.fileno(), left) :]
                except BlockingIOError:
                    select.select([], [sys.stdout], [])
