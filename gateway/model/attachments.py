"""Files that go with a task's input, or come with its output."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gateway.model.codes import Code, Refusal
from gateway.model.parts import Part

FOLDER = ".ldp-attachments"  # in an agent's working folder, for those that it is given as files
ANY_BYTES = "application/octet-stream"
_MOST, _NAME_BYTES = 64, 200
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,100}/[a-z0-9][\w.+-]{0,100}", re.ASCII)
_NOT_IN_A_NAME = re.compile("[/\\\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TYPES = mimetypes.MimeTypes()  # Python's own table, the same on every machine
_FROM_URL_SAFE = str.maketrans("-_", "+/")
_IMAGES = {rb"\x89PNG\r\n": "png", rb"\xff\xd8\xff": "jpeg", rb"GIF8[79]a": "gif", rb"(?s)RIFF....WEBP": "webp"}


class NewAttachment(Struct, frozen=True, forbid_unknown_fields=True):
    """`data` is base64. Without a `media_type`, its bytes and its name decide."""

    name: str
    data: str
    media_type: str | None = None

    @classmethod
    def of(cls, name: str, content: bytes, media_type: str | None = None) -> "NewAttachment":
        return cls(name, base64.b64encode(content).decode(), media_type)


class Attachment(Struct, frozen=True):
    name: str
    media_type: str
    size: int
    sha256: str
    direction: Literal["input", "output"] = "input"


class File(NamedTuple):
    about: Attachment
    content: bytes

    @classmethod
    def of(cls, name: str, media_type: str, content: bytes, direction: Literal["input", "output"]) -> "File":
        return cls(Attachment(name, media_type, len(content), hashlib.sha256(content).hexdigest(), direction), content)

    def packed(self) -> NewAttachment:
        return NewAttachment.of(self.about.name, self.content, self.about.media_type)


def unpack(given: Sequence[NewAttachment]) -> list[File]:
    if len(given) > _MOST:
        raise Refusal(Code.TOO_LARGE, f"a task may have {_MOST} attachments")
    if len({one.name for one in given}) < len(given):
        raise Refusal(Code.INVALID_MESSAGE, "attachments: two have the same name")
    return list(map(_unpacked, given))


def take_from(parts: Iterable[Part], taken: Iterable[str] = ()) -> list[NewAttachment]:
    """Empty the files' parts. A part may have any name or none, so each is given a fit one that is not `taken`."""
    names, found = set(taken), list[NewAttachment]()
    for part in parts:
        if part.raw is not None:
            kind = (part.media_type or "").partition(";")[0].strip().lower()
            last = re.split(r"[/\\]", part.filename or "")[-1]
            name = stem = _NOT_IN_A_NAME.sub("_", last).encode()[-150:].decode(errors="ignore")
            if name in ("", ".", ".."):
                name = stem = f"file{extension_for(kind)}"
            while name in names:
                name = f"{len(names)}-{name if name != stem and len(name) < 180 else stem}"
            names.add(name)
            data = "".join(part.raw.split()).translate(_FROM_URL_SAFE).rstrip("=")
            found.append(
                NewAttachment(name, data + "=" * (-len(data) % 4), kind if _MEDIA_TYPE.fullmatch(kind) else None)
            )
            part.raw = ""
    return found


def as_output(given: NewAttachment) -> File:
    about, content = _unpacked(given)
    return File(replace(about, direction="output"), content)


def decode(data: str) -> bytes:
    """Base64, with or without line breaks. Raises ValueError."""
    return base64.b64decode("".join(data.split()), validate=True)


def image_type_of(content: bytes) -> str | None:
    """One of those that models take."""
    return next((f"image/{name}" for start, name in _IMAGES.items() if re.match(start, content)), None)


def extension_for(media_type: str) -> str:
    return _TYPES.guess_extension(media_type) or ""


def named_in_words(attachments: Sequence[Attachment]) -> str:
    return ", ".join(f"{one.name} ({one.media_type})" for one in attachments)


def _unpacked(given: NewAttachment) -> File:
    name, where = given.name, f"attachment {given.name!r:.100}"
    if name in ("", ".", "..") or _NOT_IN_A_NAME.search(name):
        raise Refusal(
            Code.INVALID_MESSAGE, f"{where}: a name is printable text with no path; give only the file's name"
        )
    if len(name.encode()) > _NAME_BYTES:
        raise Refusal(Code.TOO_LARGE, f"{where}: a name may take {_NAME_BYTES} bytes")
    try:
        content = decode(given.data)
    except ValueError as error:
        hint = "leave out the `data:...,` before it" if given.data.startswith("data:") else error
        raise Refusal(Code.INVALID_MESSAGE, f"{where}: its data is not base64: {hint}") from None
    declared = (given.media_type or "").partition(";")[0].strip().lower()
    if declared and not _MEDIA_TYPE.fullmatch(declared):
        raise Refusal(Code.INVALID_MESSAGE, f"{where}: {declared!r:.100} is not a media type, such as image/png")
    extension = "." + name.rpartition(".")[2].lower()
    media_type = declared or image_type_of(content) or _TYPES.types_map[True].get(extension, ANY_BYTES)
    return File.of(name, media_type, content, "input")
