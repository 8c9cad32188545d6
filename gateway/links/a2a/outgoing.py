"""The messages that an A2A agent is sent. What came as parts goes on as it came."""

from collections.abc import Sequence

from msgspec import UNSET, Raw

from gateway.model import parts
from gateway.model.attachments import File
from gateway.model.questions import Answer
from protocol import jsontext
from protocol.a2a.messages import USER, Message, Part, members_of


def for_task(
    input: Raw, files: Sequence[File], briefing: str, skill: str | None
) -> tuple[Message, parts.Parted | None]:
    """`skill` is for an agent that is known to choose by it."""
    packed = [one.packed() for one in files]
    if sent := parts.parted(input):
        said = parts.refilled(sent.parts, (one.data for one in packed))
    else:
        said = [parts.part_of(input)]
        said += [Part(raw=one.data, filename=one.name, media_type=one.media_type) for one in packed]
    metadata = sent.metadata if sent else UNSET
    if skill:
        metadata = jsontext.raw({**members_of(metadata), "skill": skill})
    before = [Part(text=briefing)] if briefing else []
    return Message(
        role=USER, parts=[*before, *said], metadata=metadata, extensions=sent.extensions if sent else None
    ), sent


def for_answer(answer: Answer) -> Message:
    if (sent := parts.message_in(answer.original)) and sent.parts:
        return Message(role=USER, parts=sent.parts, metadata=sent.metadata, extensions=sent.extensions)
    return Message(role=USER, parts=[Part(text=str((answer.values or {}).get("answer", "")))])
