"""Serving the tools. The official SDK is an extra and slow to start, and these few methods are all that is needed."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
import structlog

from gateway import __version__
from gateway.background import Background, Signal
from gateway.core.access.tool_grants import Grant
from gateway.core.gateway import Gateway
from gateway.doors.agent_tools.catalogue import TOOLS
from gateway.fairness.shares import Work, current
from gateway.model.codes import Code, Refusal, SetupError
from gateway.store.engine.database import StoreUnavailable
from protocol import jsontext
from protocol.acp import jsonrpc
from protocol.acp.messages import TOOL_SERVER
from protocol.lines import LineTooLong

log = structlog.get_logger()

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_GREETING_SECS = 10
_CALLS_AT_ONCE = 32


@asynccontextmanager
async def serving(gateway: Gateway) -> AsyncIterator[Callable[[], None]]:
    """Calls wait until the function that it gives has been called."""
    connections, path, is_open = Background(), gateway.grants.socket, Signal()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.start(_Connection(gateway, writer).serve(reader, is_open))

    try:
        server = await asyncio.start_unix_server(connected, path)
    except OSError as error:
        raise SetupError(f"cannot make a socket in {path.parent}: {error}; set TMPDIR to a short path") from None
    try:
        path.chmod(0o600)
        yield is_open.set
    finally:
        server.close()
        await connections.finish()
        path.unlink(missing_ok=True)


class _Connection:
    def __init__(self, gateway: Gateway, writer: asyncio.StreamWriter) -> None:
        self._gateway = gateway
        self._writer = writer
        self._nonce = b""
        self._calls = Background()
        self._room = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def serve(self, reader: asyncio.StreamReader, is_open: Signal) -> None:
        peer = jsonrpc.Peer[None](self._gateway.config.limits.body_bytes)
        try:
            with suppress(TimeoutError, OSError, ValueError, LineTooLong):
                async with asyncio.timeout(_GREETING_SECS):
                    credential, _, self._nonce = (await reader.readline()).strip().partition(b" ")
                grant = self._gateway.grants.read(credential)
                await is_open.wait()
                while grant and (data := await reader.read(65536)):
                    for call in peer.feed(data):
                        if isinstance(call, jsonrpc.Call) and call.id is not None:
                            await self._room.acquire()
                            self._calls.start(self._reply(call, grant))
            await self._calls.finish(within_secs=1)
        finally:
            self._calls.cancel()
            self._writer.close()

    @property
    def _is_leaving(self) -> bool:
        """Whether the turn will be the next gateway's."""
        return self._gateway.detaching and self._gateway.config.limits.detached_secs > 0

    async def _reply(self, call: jsonrpc.Call, grant: Grant) -> None:
        try:
            # The bridge repeats to the next gateway what this one leaves unanswered.
            answer = None if self._is_leaving else await self._answer(call, grant)
            if not (self._writer.is_closing() or self._is_leaving):
                self._writer.write(jsonrpc.method_not_found(call) if answer is None else jsonrpc.result(call, answer))
                with suppress(ConnectionError):
                    await self._writer.drain()
        finally:
            self._room.release()

    async def _answer(self, call: jsonrpc.Call, grant: Grant) -> dict[str, Any] | None:
        match call.method:
            case "initialize":
                wanted = call.params.get("protocolVersion")
                return {
                    "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": TOOL_SERVER, "version": __version__},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [_describe(name) for name in grant.tools]}
            case "tools/call":
                key = hashlib.sha256(self._nonce + jsontext.encode(call.id)).hexdigest()[:32]
                return await self._call(call.params.get("name"), call.params.get("arguments") or {}, grant, key)
        return None

    async def _call(self, name: object, arguments: object, grant: Grant, key: str) -> dict[str, Any]:
        tools = self._gateway.agent_tools
        try:
            if name not in grant.tools:
                raise Refusal(Code.FORBIDDEN, f"this session's tools are {', '.join(grant.tools)}")
            if isinstance(arguments, dict):  # some models write null for what they leave out
                arguments = {key: value for key, value in arguments.items() if value is not None}
            tool = msgspec.convert(arguments, TOOLS[str(name)])
            run = tools.running(grant.delegate, grant.scope)
            current.set(Work(self._gateway.shares.of(run.task.caller)))
            text = jsontext.encode(await tool.run(tools, run, key)).decode()
        except Exception as error:  # the agent must not wait for ever
            return {"content": [{"type": "text", "text": _in_words(error)}], "isError": True}
        return {"content": [{"type": "text", "text": text}], "isError": False}


def _in_words(error: Exception) -> str:
    match error:
        case Refusal():
            return f"{error.code}: {error}"
        case msgspec.ValidationError():
            return f"{Code.INVALID_MESSAGE}: {error}"
        case StoreUnavailable():
            return f"{Code.UNAVAILABLE}: {error}"
    log.error("request_fault", exc_info=error)
    return f"{Code.INTERNAL}: the gateway failed on this call; see its log"


def _describe(name: str) -> dict[str, Any]:
    shape = TOOLS[name]
    schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
    return {"name": name, "description": " ".join(schema.pop("description").split()), "inputSchema": schema}
