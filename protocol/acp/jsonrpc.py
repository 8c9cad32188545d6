"""JSON-RPC 2.0, one message a line: bytes in, messages out, in order."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct

from protocol import jsontext
from protocol.lines import LineSplitter

Waiter = TypeVar("Waiter")

PARSE_ERROR, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32601, -32602
_MAX_DEPTH = 200  # far beyond real messages, and well within what can be encoded again


class RpcError(Exception):
    def __init__(self, error: object) -> None:
        self.code = jsontext.dig(error, "code")
        self.data = data = jsontext.dig(error, "data")
        self.words = str(jsontext.dig(error, "message") or "").removeprefix("Internal error: ")
        detail = "" if data is None else f": {jsontext.encode(data).decode():.1000}"
        super().__init__(f"{jsontext.dig(error, 'message') or error!s:.1000} (code {self.code!s:.20}){detail}")


class Call(Struct):
    """A request from the peer, or a notification if it has no id."""

    method: str
    params: dict[str, Any]
    id: int | str | Raw | None  # ACP lets a request's id be null, which is kept raw
    line: bytes


class Reply(Struct, Generic[Waiter]):
    waiter: Waiter
    result: dict[str, Any]
    error: RpcError | None


class Noise(Struct):
    """A line that is no message to us; agents print banners and logs on stdout."""

    line: bytes
    is_damaged: bool = False  # it looks as if it was meant as one


class Peer(Generic[Waiter]):
    """One end of a connection. Each request carries a waiter, which comes back with its reply."""

    def __init__(self, line_limit: int) -> None:
        self._lines = LineSplitter(line_limit)
        self.next_id = 1
        self.waiters: dict[int, Waiter] = {}

    def request(self, method: str, params: object, waiter: Waiter) -> bytes:
        self.expect(number := self.next_id, waiter)
        return _line(id=number, method=method, params=params)

    def expect(self, number: int, waiter: Waiter) -> None:
        """Wait for the reply to a request that has been sent."""
        self.waiters[number], self.next_id = waiter, number + 1

    def feed(self, data: bytes) -> Iterator[Call | Reply[Waiter] | Noise]:
        return (self.read(line) for line in self._lines.feed(data) if line.strip())

    def read(self, line: bytes) -> Call | Reply[Waiter] | Noise:
        if not line.lstrip().startswith(b"{"):  # a failed parse is slow, and logs come in floods
            return Noise(line)
        try:
            message = jsontext.loads_damaged(line, _MAX_DEPTH)
        except jsontext.JsonError:
            return Noise(line, b'"jsonrpc"' in line)
        method, number = message.get("method"), message.get("id")
        if isinstance(method, str) and (number is None or isinstance(number, int | str)):
            id = jsontext.NULL if number is None and "id" in message else number
            return Call(method, _object(message.get("params")), id, line)
        if type(number) is int and number in self.waiters:  # not isinstance, which would take `true` for 1
            error = None if message.get("error") is None else RpcError(message["error"])
            return Reply(self.waiters.pop(number), _object(message.get("result")), error)
        return Noise(line)


def notification(method: str, params: object) -> bytes:
    return _line(method=method, params=params)


def result(call: Call, value: object) -> bytes:
    return _line(id=call.id, result=value)


def error(call: Call | None, code: int, message: str, **more: object) -> bytes:
    return _line(id=call.id if call else None, error={"code": code, "message": message, **more})


def method_not_found(call: Call) -> bytes:
    return error(call, METHOD_NOT_FOUND, "Method not found")


def _line(**members: object) -> bytes:
    return jsontext.encode({"jsonrpc": "2.0", **members}) + b"\n"


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
