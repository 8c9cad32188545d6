"""Printing. Whatever agents and callers wrote is shown as text, and never obeyed by the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NoReturn

import typer

from protocol import jsontext

WORK_FAILED, BAD_USAGE = 1, 2

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CONTROLS_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    flat = safe(" ".join(text[: width * 4].split()))
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def note(text: str, dim: bool = True) -> None:
    """For the person, not for a pipe."""
    typer.secho(safe(text), err=True, dim=dim)


def fail(message: str, status: int) -> NoReturn:
    print(f"ldp-gateway: {safe(message)}", file=sys.stderr)
    raise typer.Exit(status)


def print_json(value: object) -> None:
    print(_CONTROLS_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", jsontext.encode(value).decode()), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str, more: str | None = None) -> None:
    """Cells are never wrapped, so that ids can be copied and lines can be searched."""
    cells = [[one_line("-" if cell is None else str(cell), 300) for cell in row] for row in rows]
    if not cells:
        return note(empty)
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    for index, row in enumerate([header, *cells]):
        typer.secho("  ".join(map(str.ljust, row, widths)).rstrip(), bold=index == 0)
    return note(f"more: --cursor {more}") if more else None


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")
