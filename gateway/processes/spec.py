"""What to run under a keeper, and what is heard of it."""

from collections.abc import Awaitable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct


class LaunchSpec(Struct, frozen=True):
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: Path


class KeeperLimits(Struct, frozen=True):
    line_bytes: int
    kept_bytes: int
    detached_secs: float


class Cause(StrEnum):
    EXITED = "exited"
    NOT_STARTED = "not_started"
    LINE_TOO_LONG = "line_too_long"
    KEEPER_LOST = "keeper_lost"
    EVICTED = "evicted"


class Ending(Struct, frozen=True):
    cause: Cause
    description: str  # reads on from the program's name
    status: int | None = None  # of an exit; negative for a signal


class Listener(Protocol):
    def on_line(self, number: int, line: bytes) -> None:
        """Each line of stdout without its newline, in order, numbered from 1 over the process's life."""

    def on_batch(self, unfinished_bytes: int, secs: float) -> Awaitable[None] | None:
        """After each read, whose lines took `secs`. Nothing more is read until what it returns is done."""

    def on_end(self, ending: Ending) -> None:
        """Once, after the last line."""
