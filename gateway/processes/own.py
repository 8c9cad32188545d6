"""This process's own command, and the children that it had before it last ran that anew."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import psutil

_REAP_SECS = 1
_QUOTED_LINES = 10


def command() -> list[str]:
    """A script is run as itself, since an upgrade may have given it another interpreter."""
    if sys.orig_argv[1:] == sys.argv and os.access(sys.argv[0], os.X_OK):
        return [os.path.abspath(sys.argv[0]), *sys.argv[1:]]
    return [sys.executable, *sys.orig_argv[1:]]


async def failure_of(arguments: Sequence[str], secs: float) -> str | None:
    """Run the command with more arguments. If it fails, give its last words."""
    nothing, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command(), *arguments, stdin=nothing, stdout=nothing, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        return f"cannot run {command()[0]}: {error.strerror}"
    try:
        _, said = await asyncio.wait_for(process.communicate(), secs)
    except TimeoutError:
        return f"{command()[0]} did not load within {secs:g} s"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    words = "\n".join(said.decode(errors="replace").splitlines()[-_QUOTED_LINES:])[-4000:]
    return (words or f"it ended with status {process.returncode}") if process.returncode else None


def children() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


async def reap(pids: set[int]) -> None:
    """Nothing else in this process knows of them, so they would stay as zombies."""
    while pids:
        await asyncio.sleep(_REAP_SECS)
        pids = {pid for pid in pids if not _has_ended(pid)}


def _has_ended(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    except ChildProcessError:
        return True


@cache
def _itself() -> psutil.Process:
    return psutil.Process()


def resident_bytes() -> int:
    return int(_itself().memory_info().rss)
