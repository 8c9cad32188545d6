"""A task's attachments as blocks of a prompt. Whatever the agent does not take in a prompt, it gets as a file."""

import base64
import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gateway.model.attachments import ANY_BYTES, FOLDER, File, image_type_of
from gateway.model.sessions import SessionKey
from gateway.model.text import decode_saved
from protocol.jsontext import dig

_IMAGE_BYTES = 3_750_000  # 5 MB in base64. A provider refuses more, and then each later turn too
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "x-ndjson")


def blocks_for(
    files: Sequence[File], greeting: dict[str, Any], folder: Path, session: SessionKey, text_bytes: int
) -> list[dict[str, Any]]:
    """At most `text_bytes` of text are embedded. This blocks, and raises OSError."""
    takes = {kind for kind in ("image", "audio", "embeddedContext") if _announces(greeting, kind)}
    blocks: list[dict[str, Any]] = []
    for about, content in files:
        image = image_type_of(content)  # by its bytes, as a provider refuses a false one too
        said = f"Attached: {about.name} ({about.media_type}, {about.size} bytes)"
        if image and "image" in takes and about.size <= _IMAGE_BYTES:
            block = {"type": "image", "mimeType": image, "data": base64.b64encode(content).decode()}
        elif about.media_type.startswith("audio/") and "audio" in takes:
            block = {"type": "audio", "mimeType": about.media_type, "data": base64.b64encode(content).decode()}
        elif "embeddedContext" in takes and about.size <= text_bytes and (text := _text_of(about.media_type, content)):
            text_bytes -= about.size
            media_type = "text/plain" if about.media_type == ANY_BYTES else about.media_type
            resource = {"uri": f"attachment:{quote(about.name)}", "mimeType": media_type, "text": text}
            block = {"type": "resource", "resource": resource}  # type: ignore[dict-item]
        else:
            path = _write(folder, (_name_of(session), about.sha256[:8]), about.name, content)
            said += f", saved for you as {path}"
            block = {"type": "resource_link", "uri": path.as_uri(), "name": about.name, "mimeType": about.media_type}
        blocks += [{"type": "text", "text": said}, block]
    return blocks


def remove(folder: Path, session: SessionKey) -> None:
    """A session's files. This blocks."""
    if not (top := folder / FOLDER).is_symlink():
        shutil.rmtree(top / _name_of(session), ignore_errors=True)
        with suppress(OSError):
            if os.listdir(top) == [".gitignore"]:
                shutil.rmtree(top)


def _announces(greeting: dict[str, Any], kind: str) -> bool:
    return dig(greeting, "agentCapabilities", "promptCapabilities", kind) is True


def _text_of(media_type: str, content: bytes) -> str | None:
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS) or media_type == ANY_BYTES:
        with suppress(UnicodeError):
            return None if "\0" in (text := decode_saved(content)) else text
    return None


def _name_of(session: SessionKey) -> str:
    return hashlib.sha256(session.name.encode()).hexdigest()[:12]


def _write(folder: Path, below: Sequence[str], name: str, content: bytes) -> Path:
    """No link is followed, as the agent could have made one to a place that only the gateway may write."""
    with ExitStack() as stack:
        stack.callback(os.close, parent := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        for part in (FOLDER, *below):
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=parent)
            stack.callback(
                os.close, parent := os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            )
            if part == FOLDER:
                _replace(parent, ".gitignore", b"*\n")
        _replace(parent, name, content)
    return folder.absolute().joinpath(FOLDER, *below, name)


def _replace(parent: int, name: str, content: bytes) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)
    with open(name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600, dir_fd=parent)) as file:
        file.write(content)
