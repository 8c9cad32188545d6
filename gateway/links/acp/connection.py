"""JSON-RPC with one agent, through its keeper. Its messages are handled one by one, in the order it wrote them."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

import structlog

from gateway.config.schema import Limits
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure
from gateway.processes.attachment import Process
from gateway.processes.spec import Cause, Ending
from protocol.acp import chunks, jsonrpc

log = structlog.get_logger()

REDACTED = "[redacted]"

Pending = asyncio.Future[dict[str, Any]]


class AgentGone(Exception):
    def __init__(self, error: Failure) -> None:
        super().__init__(error.message)
        self.error = error


class Handler(Protocol):
    def on_message(self, number: int, message: jsonrpc.Call | jsonrpc.Noise | None, size: int) -> None:
        """For each line, or run of chunks. A reply is None, and has been given to whoever waits for it."""

    def on_batch(self, unfinished_bytes: int, secs: float) -> Awaitable[None] | None: ...

    def on_end(self) -> None: ...


class Connection:
    process: Process

    def __init__(self, name: str, limits: Limits, handler: Handler, secrets: Sequence[str]) -> None:
        self.ended: Failure | None = None
        self._name = name
        self._limits = limits
        self._peer = jsonrpc.Peer[Pending](limits.agent_line_bytes)
        self._handler = handler
        self._secrets = secrets
        self.masked: Sequence[bytes] = ()  # taken out of every line, before anything reads it
        self._run: chunks.ChunkRun | None = None
        self._run_end = 0  # the number of its last line
        self._first_new_line = 0  # in a replay; no run may reach across it

    def connect(self, process: Process) -> None:
        self.process = process

    @property
    def next_id(self) -> int:
        return self._peer.next_id

    def request(self, method: str, params: object, key: str | None = None) -> Pending:
        """The reply; it raises `RpcError` or `AgentGone`."""
        self._end_run()  # what came before a prompt is not its answer
        pending = self._pending()
        if not self.ended:
            self.write(self._peer.request(method, params, pending), key)
        return pending

    def expect(self, id: int, stored_lines: int) -> Pending:
        """The reply to a request that an earlier gateway sent. It has dealt with the lines up to `stored_lines`."""
        self._first_new_line = stored_lines + 1
        self._peer.expect(id, pending := self._pending())
        self._peer.next_id += stored_lines + 1000  # past those of its other requests, whose replies may be replayed
        return pending

    def write(self, line: bytes, key: str | None = None) -> None:
        """In one turn, each key is written once, whichever gateway writes it."""
        if not self.ended and self.process.write(line, key) > len(line) + self._limits.output_bytes:
            self.end(Code.AGENT_FAILED, "keeps asking without reading our answers")

    def end(self, code: Code, cause: str) -> None:
        """Listen to the agent no more."""
        if self.ended:
            return
        self.ended = failure(code, self.redact(f"agent {self._name} {cause}"))
        for pending in self._peer.waiters.values():
            if not pending.done():
                pending.set_exception(AgentGone(self.ended))
        self._handler.on_end()

    def redact(self, text: str) -> str:
        """Agents quote the keys that they reject."""
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        for masked in self.masked:
            text = text.replace(masked.decode(), REDACTED)
        return text

    def on_line(self, number: int, line: bytes) -> None:
        if (run := self._run) is not None and number != self._first_new_line:
            is_first = not run
            if run.add(line):
                self._run_end = number
                if is_first:  # the rest of this batch comes before that call
                    asyncio.get_running_loop().call_soon(self._end_run)
                return
        self._end_run()
        if line and not line.isspace():
            self._handle(number, line, len(line))
        elif not self.ended:
            self._handler.on_message(number, jsonrpc.Noise(line), len(line))

    def on_batch(self, unfinished_bytes: int, secs: float) -> Awaitable[None] | None:
        return None if self.ended else self._handler.on_batch(unfinished_bytes, secs)

    def on_end(self, ending: Ending) -> None:
        self._end_run()
        if ending.cause is Cause.LINE_TOO_LONG:
            self.end(Code.TOO_LARGE, f"{ending.description} (limits.agent_line_bytes)")
        else:
            self.end(Code.AGENT_EXITED, ending.description)

    def _end_run(self) -> None:
        if self._run:
            self._handle(self._run_end, *self._run.take())

    def _handle(self, number: int, line: bytes, size: int) -> None:
        if self.ended:
            return
        for secret in self.masked:
            line = line.replace(secret, REDACTED.encode())
        try:
            message = self._peer.read(line)
            self._run = chunks.run_after(message) if isinstance(message, jsonrpc.Call) else None
            if isinstance(message, jsonrpc.Reply):
                _settle(message)
                self._handler.on_message(number, None, size)
            else:
                self._handler.on_message(number, message, size)
        except Exception:
            log.exception("agent_message_fault", delegate=self._name)
            self.end(Code.INTERNAL, "sent a message that the gateway failed on; see the gateway's log")

    def _pending(self) -> Pending:
        pending: Pending = asyncio.get_running_loop().create_future()
        pending.add_done_callback(lambda done: done.cancelled() or done.exception())  # its asker may have left
        if self.ended:
            pending.set_exception(AgentGone(self.ended))
        return pending


def _settle(reply: jsonrpc.Reply[Pending]) -> None:
    if reply.waiter.done():
        return
    if reply.error:
        reply.waiter.set_exception(reply.error)
    else:
        reply.waiter.set_result(reply.result)
