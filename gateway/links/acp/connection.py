"""JSON-RPC with one agent process. Its messages are handled one by one, in the order it wrote them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from gateway.config.schema import Limits
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import Failure
from gateway.processes.process import AgentProcess
from protocol.acp import jsonrpc, messages
from protocol.lines import LineTooLong

log = structlog.get_logger()

Pending = asyncio.Future[dict[str, Any]]


class AgentGone(Exception):
    def __init__(self, error: Failure) -> None:
        super().__init__(error.message)
        self.error = error


class Connection:
    def __init__(
        self,
        name: str,
        limits: Limits,
        on_call: Callable[[jsonrpc.Call], None],
        on_end: Callable[[], None],
        on_unreadable: Callable[[], None],
        secrets: Sequence[str],
    ) -> None:
        self.process = AgentProcess(self._read, self._exited)
        self.ended: Failure | None = None
        self._name = name
        self._limits = limits
        self._peer = jsonrpc.Peer[Pending](limits.agent_line_bytes)
        self._on_call = on_call
        self._on_end = on_end
        self._on_unreadable = on_unreadable
        self._secrets = secrets

    def request(self, method: str, params: object) -> Pending:
        """The reply; it raises `RpcError` or `AgentGone`."""
        pending: Pending = asyncio.get_running_loop().create_future()
        pending.add_done_callback(lambda done: done.cancelled() or done.exception())  # its asker may have left
        if self.ended:
            pending.set_exception(AgentGone(self.ended))
        else:
            self.write(self._peer.request(method, params, pending))
        return pending

    def write(self, line: bytes) -> None:
        if not self.ended and self.process.write(line) > len(line) + self._limits.output_bytes:
            self.end(Code.AGENT_FAILED, "keeps asking without reading our answers")

    def end(self, code: Code, cause: str) -> None:
        """Listen to the agent no more."""
        if self.ended:
            return
        self.ended = failure(code, self.redact(f"agent {self._name} {cause}"))
        for pending in self._peer.waiters.values():
            if not pending.done():
                pending.set_exception(AgentGone(self.ended))
        self._on_end()

    def redact(self, text: str) -> str:
        """Agents quote the keys that they reject."""
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    def failure_of(self, error: jsonrpc.RpcError) -> Failure:
        said = self.redact(str(error))
        if error.code == messages.AUTH_REQUIRED:
            fix = "log in with its own command line, or give it a key through `env` or `pass_env`"
            return failure(Code.AGENT_AUTH_REQUIRED, f"agent {self._name} needs a login: {said}; {fix}")
        return failure(Code.AGENT_FAILED, f"agent {self._name} failed: {said}")

    def _exited(self, how: str) -> None:
        self._read(b"\n")  # its last message may lack the newline
        self.end(Code.AGENT_EXITED, how)

    def _read(self, data: bytes) -> None:
        if self.ended:
            return
        try:
            for message in self._peer.feed(data):
                if not self.ended:
                    self._handle(message)
        except LineTooLong:
            limit = self._limits.agent_line_bytes
            self.end(Code.TOO_LARGE, f"wrote a line of more than {limit} bytes (limits.agent_line_bytes)")
        except Exception:
            log.exception("agent_message_fault", delegate=self._name)
            self.end(Code.INTERNAL, "sent a message that the gateway failed on; see the gateway's log")

    def _handle(self, message: jsonrpc.Call | jsonrpc.Reply[Pending] | jsonrpc.Noise) -> None:
        match message:
            case jsonrpc.Call():
                self._on_call(message)
            case jsonrpc.Noise() if message.is_damaged:
                self._on_unreadable()
            case jsonrpc.Noise():
                log.debug("agent_noise", delegate=self._name, bytes=len(message.line))
            case _ if message.waiter.done():
                pass
            case _ if message.error:
                message.waiter.set_exception(message.error)
            case _:
                message.waiter.set_result(message.result)
