"""Writing A2A 0.3."""

from typing import Any

from msgspec import UNSET

from protocol.a2a import messages
from protocol.a2a.messages import Artifact, ArtifactUpdate, Message, Part, State, Status, StatusUpdate, Task, Wire
from protocol.a2a.requests import PushConfig

_KINDS = {Task: "task", Message: "message", StatusUpdate: "status-update", ArtifactUpdate: "artifact-update"}


def written(value: object) -> Any:
    """What encodes as the 0.3 form of a 1.0 value."""
    if isinstance(value, list):
        return list(map(written, value))
    if not isinstance(value, Wire):
        return value
    names = zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True)
    members = _present({wire: written(getattr(value, name)) for name, wire in names})
    match value:
        case Part():
            return _part(value)
        case Message():
            members["role"] = value.role.removeprefix("ROLE_").lower()
        case Status():
            name = State(value.state).name.lower().replace("_", "-")
            members["state"] = "unknown" if value.state == State.UNSPECIFIED else name
        case StatusUpdate():
            members["final"] = value.status.state in messages.ENDED
        case Artifact():
            members.setdefault("parts", [])
        case PushConfig(authentication=login):
            if login:
                members["authentication"] = _present({"schemes": [login.scheme], "credentials": login.credentials})
            return {"taskId": members.pop("taskId"), "pushNotificationConfig": members}
    return {"kind": kind, **members} if (kind := _KINDS.get(type(value))) else members


def _part(part: Part) -> dict[str, Any]:
    if part.text is not None:
        return _present({"kind": "text", "text": part.text, "metadata": part.metadata})
    if part.data is UNSET:
        file = _present({"bytes": part.raw, "uri": part.url, "mimeType": part.media_type, "name": part.filename})
        return _present({"kind": "file", "file": file, "metadata": part.metadata})
    is_an_object = memoryview(part.data)[0] == ord("{")  # 0.3 has no other data
    data = part.data if is_an_object else {"value": part.data}
    return _present({"kind": "data", "data": data, "metadata": part.metadata})


def _present(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None and value is not UNSET}
