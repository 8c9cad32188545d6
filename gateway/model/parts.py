"""Inputs and outputs that come in parts, as A2A's do. They are kept so, and flattened for whoever takes only one value.

A file's bytes are an attachment, and its part stays behind with an empty `raw`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import UNSET, Raw, field
from msgspec.json import Decoder
from msgspec.structs import replace

from protocol import jsontext
from protocol.a2a.messages import Artifact, Json, Message, Wire
from protocol.a2a.messages import Part as Part

_MARK = re.compile(rb'\{"\$a2a_parts":')


class Parted(Wire):
    """An input. It is known by its first member."""

    parts: list[Part] = field(name="$a2a_parts")
    message_id: str = ""
    metadata: Json = UNSET
    extensions: list[str] | None = None
    request_metadata: Json = UNSET
    accepted_output_modes: list[str] | None = None


class PartedOutput(Wire):
    """What an A2A agent's output has beside its text."""

    artifacts: list[Artifact]
    message: Message | None = None  # of its last status
    metadata: Json = UNSET


_INPUT, _OUTPUT, _MESSAGE = Decoder(Parted), Decoder(PartedOutput), Decoder(Message)


def parted(input: Raw) -> Parted | None:
    if _MARK.match(memoryview(input)):
        with suppress(jsontext.JsonError):
            return jsontext.decode(bytes(input), _INPUT)
    return None


def parted_output(output: Raw) -> PartedOutput | None:
    with suppress(jsontext.JsonError):
        return jsontext.decode(bytes(output), _OUTPUT)
    return None


def message_in(original: str | None) -> Message | None:
    """Of a question or an answer."""
    with suppress(jsontext.JsonError):
        return jsontext.decode(original.encode(), _MESSAGE) if original else None
    return None


def flat(input: Raw) -> Raw:
    """Data that stands alone as itself, and any other parts as one string."""
    if (found := parted(input)) is None:
        return input
    return jsontext.raw(text_of(found.parts)) if (data := lone_data(found.parts)) is None else data


def part_of(value: Raw) -> Part:
    """A string as text, and other JSON as data."""
    return Part(text=jsontext.readable(value)) if jsontext.is_string(value) else Part(data=value)


def essence(input: Raw) -> Raw:
    """What a repeated request must agree in. Its metadata may hold the time, or a trace's id."""
    return input if (found := parted(input)) is None else jsontext.raw(found.parts)


def lone_data(parts: Sequence[Part]) -> Raw | None:
    said = [one.data for one in parts if one.raw is None]
    return said[0] if len(said) == 1 and said[0] is not UNSET else None


def text_of(parts: Iterable[Part], between_texts: str = "\n") -> str:
    """A link is only named, and never fetched."""
    pieces, was_text = list[str](), False
    for part in parts:
        if part.raw is None:
            pieces += [between_texts if was_text and part.text is not None else "\n", _in_words(part)]
            was_text = part.text is not None
    return "".join(pieces[1:])


def text_in(artifacts: Iterable[Artifact]) -> str:
    """An artifact's texts are chunks of one."""
    return "\n\n".join(filter(None, (text_of(one.parts, "") for one in artifacts)))


def refilled(parts: Iterable[Part], contents: Iterator[str]) -> list[Part]:
    """With each file's bytes, in base64, back in its part."""
    return [replace(one, raw=next(contents, "")) if one.raw == "" else one for one in parts]


def _in_words(part: Part) -> str:
    if part.data is not UNSET:
        return jsontext.readable(part.data)
    return (part.text or "") if part.url is None else f"{part.filename or 'link'}: {part.url}"
