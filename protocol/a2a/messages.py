"""A2A's nouns. Data and metadata stay the bytes that were sent, so no number is rounded."""

from datetime import UTC, datetime
from enum import StrEnum

from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.json import Decoder

from protocol import jsontext

USER, AGENT = "ROLE_USER", "ROLE_AGENT"
Json = Raw | UnsetType


class State(StrEnum):
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    REJECTED = "TASK_STATE_REJECTED"
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"


ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELED, State.REJECTED})
ASKING = frozenset({State.INPUT_REQUIRED, State.AUTH_REQUIRED})


class Wire(Struct, rename="camel", omit_defaults=True):
    """A field that is null counts as absent."""


class _File(Wire):
    bytes: str | None = None
    uri: str | None = None
    mime_type: str | None = None
    name: str | None = None


class Part(Wire):
    text: str | None = None
    raw: str | None = None  # base64
    url: str | None = None
    data: Json = UNSET
    media_type: str | None = None
    filename: str | None = None
    metadata: Json = UNSET
    file: _File | None = None  # of 0.3, and only while it is being read

    def __post_init__(self) -> None:
        if file := self.file:
            self.raw, self.url, self.media_type, self.filename = file.bytes, file.uri, file.mime_type, file.name
            self.file = None
        if self.data == jsontext.NULL and self.contents > 1:
            self.data = UNSET
        self.metadata = an_object(self.metadata)

    @property
    def contents(self) -> int:
        """A valid part has one."""
        return (self.text is not None) + (self.raw is not None) + (self.url is not None) + (self.data is not UNSET)


class Message(Wire):
    message_id: str = ""
    role: str = ""
    parts: list[Part] = []
    context_id: str | None = None
    task_id: str | None = None
    reference_task_ids: list[str] | None = None
    extensions: list[str] | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.role = "ROLE_" + self.role.upper().removeprefix("ROLE_")
        self.metadata = an_object(self.metadata)


class Artifact(Wire):
    artifact_id: str = ""
    parts: list[Part] = []
    name: str | None = None
    description: str | None = None
    extensions: list[str] | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.metadata = an_object(self.metadata)


class Status(Wire):
    state: str = ""
    message: Message | None = None
    timestamp: str | None = None

    def __post_init__(self) -> None:
        self.state = state_named(self.state) or State.UNSPECIFIED


class Task(Wire):
    id: str
    status: Status
    context_id: str | None = None
    artifacts: list[Artifact] | None = None
    history: list[Message] | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.metadata = an_object(self.metadata)


class StatusUpdate(Wire):
    task_id: str
    status: Status
    context_id: str | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.metadata = an_object(self.metadata)


class ArtifactUpdate(Wire):
    task_id: str
    artifact: Artifact
    context_id: str | None = None
    append: bool | None = None
    last_chunk: bool | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.metadata = an_object(self.metadata)


Event = Task | Message | StatusUpdate | ArtifactUpdate
WRAPPERS: dict[type, str] = {
    Task: "task",
    Message: "message",
    StatusUpdate: "statusUpdate",
    ArtifactUpdate: "artifactUpdate",
}
_DECODERS: dict[str, Decoder[Event]] = {name: Decoder(shape) for shape, name in WRAPPERS.items()}
_TELLTALES = {"artifact": "artifactUpdate", "parts": "message", "id": "task", "status": "statusUpdate"}


def read_event(value: Raw) -> Event:
    """Wrapped or bare, as servers mix the two versions. Raises `JsonError`."""
    members = jsontext.fields(value)
    if name := next((name for name in _DECODERS if members.get(name, jsontext.NULL) != jsontext.NULL), None):
        value = members[name]
    elif not (name := next((name for member, name in _TELLTALES.items() if member in members), None)):
        raise jsontext.JsonError("it is no task, message or update")
    return jsontext.decode(bytes(value), _DECODERS[name])


def state_named(name: str) -> State | None:
    return State.__members__.get(name.upper().replace("-", "_").removeprefix("TASK_STATE_").replace("LLED", "LED"))


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def an_object(metadata: Json) -> Json:
    if metadata is UNSET or metadata == jsontext.NULL:
        return UNSET
    if memoryview(metadata)[0] != ord("{"):
        raise ValueError("`metadata` must be an object")
    return metadata


def members_of(metadata: Json) -> dict[str, Raw]:
    return {} if metadata is UNSET else jsontext.fields(metadata)


def apply(artifacts: dict[str, Artifact], artifact: Artifact, append: bool | None) -> None:
    """Take an update into the artifacts so far, which are by id."""
    if not (append and (known := artifacts.get(artifact.artifact_id))):
        artifacts[artifact.artifact_id] = known = Artifact(artifact.artifact_id, [])
    known.parts += artifact.parts
    known.name, known.description = artifact.name or known.name, artifact.description or known.description
    known.extensions = artifact.extensions or known.extensions
    if known.metadata is UNSET or artifact.metadata is UNSET:
        known.metadata = artifact.metadata or known.metadata
    else:
        known.metadata = jsontext.raw(members_of(known.metadata) | members_of(artifact.metadata))
