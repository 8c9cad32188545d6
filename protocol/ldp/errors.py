"""LDP's typed failure, and the exceptions for a message that cannot be accepted."""

from typing import Any, Literal

from msgspec import Raw, Struct

from protocol import jsontext

Category = Literal["identity", "capability", "policy", "runtime", "quality", "session", "transport"]
Severity = Literal["warning", "error", "fatal"]


class LdpError(Struct, frozen=True, omit_defaults=True):
    code: str
    category: Category
    message: str
    severity: Severity
    retryable: bool
    partial_output: Any = None


class ProtocolError(Exception):
    """A peer's message cannot be accepted; the text says why."""


class InvalidMessage(ProtocolError, jsontext.Malformed):
    pass


class BadSignature(ProtocolError):
    pass


class StaleMessage(ProtocolError):
    pass


class _PeerError(Struct):
    code: str = "TASK_FAILED"
    category: Category | Literal["security"] = "runtime"
    message: str = "the peer gave no reason"
    severity: Severity = "error"
    retryable: bool = False


def read_error(value: Raw) -> LdpError:
    """Read an error as any peer writes it, even as a bare string, into a form that every peer can parse."""
    members = {"message": value} if jsontext.is_string(value) else jsontext.fields(value)
    partial = members.pop("partial_output", jsontext.NULL)
    peer = jsontext.salvage(_PeerError, {key: jsontext.loose(member) for key, member in members.items()})
    # The SDK on PyPI cannot parse "security".
    category: Category = "identity" if peer.category == "security" else peer.category
    return LdpError(
        peer.code, category, peer.message, peer.severity, peer.retryable, None if partial == jsontext.NULL else partial
    )
