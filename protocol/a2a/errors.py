"""A2A's errors, and how each binding writes one."""

from enum import Enum
from typing import Any

from msgspec import Raw

from protocol import jsontext

STATUSES = (400, 404)  # the client errors of HTTP that A2A's own errors have
_DOMAIN = "a2a-protocol.org"
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Reason(Enum):
    """With its JSON-RPC code, and its status in REST."""

    REFUSED = -32000, 400  # A2A leaves a bad token, a right and a rate limit to the server's own code
    TASK_NOT_FOUND = -32001, 404
    TASK_NOT_CANCELABLE = -32002, 400
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003, 400
    UNSUPPORTED_OPERATION = -32004, 400
    CONTENT_TYPE_NOT_SUPPORTED = -32005, 400
    VERSION_NOT_SUPPORTED = -32009, 400
    INVALID_REQUEST = -32600, 400
    METHOD_NOT_FOUND = -32601, 404
    INVALID_PARAMS = -32602, 400
    INTERNAL_ERROR = -32603, 500
    JSON_PARSE = -32700, 400

    def __init__(self, code: int, status: int) -> None:
        self.code = code
        self.status = status


class A2aError(Exception):
    def __init__(self, reason: Reason, message: str, status: int | None = None, **facts: str) -> None:
        """`status` is for one that belongs to HTTP, and so has that status in JSON-RPC too."""
        super().__init__(message)
        self.reason = reason
        self.status = status
        self._facts = facts

    def for_json_rpc(self) -> dict[str, Any]:
        return {"code": self.reason.code, "message": str(self), "data": self._details}

    def for_rest(self) -> dict[str, Any]:
        status = self.status or self.reason.status
        is_of_state = status == 400 and self.reason.code in (-32002, -32003, -32004, -32009)
        name = "FAILED_PRECONDITION" if is_of_state else _STATUS_NAMES.get(status, "INTERNAL")
        return {"code": status, "status": name, "message": str(self), "details": self._details}

    @property
    def _details(self) -> list[dict[str, Any]]:
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        return [{"@type": kind, "reason": self.reason.name, "domain": _DOMAIN, "metadata": self._facts}]


def read(body: bytes) -> tuple[object, object] | None:
    """The JSON-RPC code and the message of an error in either binding. None if the body is not A2A's."""
    error = jsontext.dig(jsontext.loose(Raw(body or b"null")), "error")
    code, message, details = (jsontext.dig(error, name) for name in ("code", "message", "details"))
    if isinstance(code, int) and code < 0:
        return code, message
    for detail in details if isinstance(details, list) else ():
        if jsontext.dig(detail, "domain") == _DOMAIN and isinstance(name := jsontext.dig(detail, "reason"), str):
            return Reason[name].code if name in Reason.__members__ else name, message
    return None
