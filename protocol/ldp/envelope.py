"""The envelope and its bodies. Whatever can be large stays raw JSON until its sender is known."""

from datetime import datetime
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType, field
from msgspec.json import Decoder

from protocol import jsontext
from protocol.ids import new_id
from protocol.jsontext import NULL
from protocol.ldp.errors import InvalidMessage


class _Body(Struct, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Hello(_Body, tag="HELLO"):
    delegate_id: str
    supported_modes: Raw = Raw(b"[]")


class CapabilityManifest(_Body, tag="CAPABILITY_MANIFEST"):
    capabilities: Raw = NULL


class SessionPropose(_Body, tag="SESSION_PROPOSE"):
    config: Raw = NULL


class SessionAccept(_Body, tag="SESSION_ACCEPT"):
    session_id: str | None = None
    negotiated_mode: str | None = None


class SessionReject(_Body, tag="SESSION_REJECT"):
    reason: str | None = None
    error: Raw = NULL


class TaskSubmit(_Body, tag="TASK_SUBMIT"):
    task_id: str
    skill: str
    input: Raw = NULL
    contract: Raw = NULL
    gateway: Raw | UnsetType = UNSET  # what our gateways add; other peers ignore it


class TaskUpdate(_Body, tag="TASK_UPDATE"):
    task_id: str
    progress: float | None = None
    message: str | None = None
    gateway: Raw | UnsetType = UNSET


class TaskResult(_Body, tag="TASK_RESULT"):
    task_id: str
    output: Raw = NULL
    provenance: Raw = NULL


class TaskFailed(_Body, tag="TASK_FAILED"):
    task_id: str
    error: Raw = NULL
    gateway: Raw | UnsetType = UNSET


class TaskCancel(_Body, tag="TASK_CANCEL"):
    task_id: str


class Attestation(_Body, tag="ATTESTATION"):
    claim: Raw = NULL
    evidence: Raw = NULL


class SessionClose(_Body, tag="SESSION_CLOSE"):
    reason: str | None = None


Body = (
    Hello
    | CapabilityManifest
    | SessionPropose
    | SessionAccept
    | SessionReject
    | TaskSubmit
    | TaskUpdate
    | TaskResult
    | TaskFailed
    | TaskCancel
    | Attestation
    | SessionClose
)


class Envelope(Struct, kw_only=True):
    message_id: str
    session_id: str = ""
    sender: str = field(name="from")
    to: str = ""
    body: Body
    payload_mode: str = "text"
    timestamp: str  # kept as sent, because it is signed as sent
    provenance: Raw = NULL
    signature: str | UnsetType | None = UNSET
    signature_algorithm: str | UnsetType | None = UNSET
    nonce: str | UnsetType | None = UNSET


_ENVELOPE = Decoder(Envelope)


def new_envelope(
    body: Body, *, sender: str, to: str, now: datetime, session_id: str = "", payload_mode: str = "text"
) -> Envelope:
    return Envelope(
        message_id=new_id(),
        session_id=session_id,
        sender=sender,
        to=to,
        body=body,
        payload_mode=payload_mode,
        timestamp=now.isoformat(),
    )


def read_envelope(data: bytes, max_depth: int = 64) -> Envelope:
    """Parse one message, or raise `InvalidMessage` from the `JsonError` that caused it."""
    try:
        return jsontext.decode(data, _ENVELOPE, max_depth)
    except jsontext.JsonError as error:
        raise InvalidMessage(f"not an LDP envelope: {error}") from error


def read_part(value: Raw, decoder: Decoder[Any], name: str) -> Any:
    """Parse a member that the envelope left raw."""
    try:
        return jsontext.decode(bytes(value), decoder)
    except jsontext.JsonError as error:
        raise InvalidMessage(f"{name}: {error}") from error
