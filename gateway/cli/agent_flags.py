"""What `send` and `chat` can ask for beside an input: attachments, and the agent's options."""

import os
import select
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.terminal import BAD_USAGE, fail

if TYPE_CHECKING:
    from gateway.client import NewAttachment

Attach = Annotated[list[str] | None, typer.Option(metavar="FILE", help="Attach this file; `-` is standard input.")]
Model = Annotated[str | None, typer.Option(help="The agent's model; `ldp-gateway delegates` lists the choices.")]
Mode = Annotated[str | None, typer.Option(help="The agent's mode, such as plan.")]
Option = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Another of its options, such as effort.")]


def read_options(model: str | None, mode: str | None, pairs: list[str] | None) -> dict[str, str]:
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            fail(f"--option {pair!r} is not KEY=VALUE; write one such as effort=high", BAD_USAGE)
        options[key.strip()] = value.strip()
    return options | {key: value for key, value in (("model", model), ("mode", mode)) if value is not None}


async def read_attachments(paths: list[str] | None) -> list["NewAttachment"]:
    from gateway.cli.keyboard import Keyboard
    from gateway.client import NewAttachment

    found: dict[str, NewAttachment] = {}
    for path in dict.fromkeys(paths or ()):
        name, content = ("stdin", await Keyboard().rest()) if path == "-" else (Path(path).name, _read(path))
        if path == "-" and not content:
            fail("standard input is empty, so there is nothing to attach", BAD_USAGE)
        stem, suffix, copies = Path(name).stem, Path(name).suffix, 1
        while name in found:  # two files of one name, from different folders
            copies += 1
            name = f"{stem}-{copies}{suffix}"
        found[name] = NewAttachment.of(name, content)
    return list(found.values())


def may_have_piped_input() -> bool:
    """It is not read to find out, as that could wait for ever, or take the lines of a script's own loop."""
    status = os.fstat(0)
    if stat.S_ISREG(status.st_mode):
        return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
    if not (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        return False
    (pipe := select.poll()).register(0, select.POLLIN)
    return all(events & select.POLLIN for _, events in pipe.poll(0))


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        fail(f"cannot attach {path}: {error.strerror}", BAD_USAGE)
