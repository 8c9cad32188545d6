"""The processes that judge schemas and answers, so that no caller's can stall the loop."""

import asyncio
import hashlib
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache
from msgspec import Raw

from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current
from gateway.model.codes import Code, Refusal
from gateway.processes.environment import passed
from protocol import jsontext

_PROGRAM = "import sys; sys.path[:0] = sys.argv[1:]; from gateway.schemas import main; main()"
_PROCESSES, _PROCESSES_EACH = 4, 2
_IDLE_SECS, _START_SECS = 60, 60
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


class Validators:
    def __init__(self, secs: Callable[[], float]) -> None:
        self._secs = secs
        self._slots = FairSemaphore(lambda: _PROCESSES, lambda _: _PROCESSES_EACH)
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._sound = LRUCache[bytes, bool](1000)  # by the digests of schemas

    async def flaw_in(self, schema: object) -> str | None:
        digest = hashlib.sha256(jsontext.encode(schema)).digest()
        if digest in self._sound or not (flaw := await self._ask(schema, b"")):
            self._sound[digest] = True
            return None
        return flaw

    async def misfits(self, schema: object, value: Raw) -> str | None:
        return await self._ask(schema, bytes(value).translate(_ONE_LINE))

    async def close(self) -> None:
        processes = list(self._idle)
        for process in processes:
            self._retire(process)
        await asyncio.gather(*(process.wait() for process in processes))

    async def _ask(self, schema: object, value: bytes) -> str | None:
        await self._slots.acquire(caller := current.get().share.caller)
        process, secs = None, self._secs()
        try:
            process = self._take_idle() or await _start()
            assert process.stdin
            assert process.stdout
            async with asyncio.timeout(4 * secs + _START_SECS):  # it ends itself, by the processor time that it takes
                process.stdin.writelines([jsontext.encode([secs, schema]), b"\n", value, b"\n"])
                await process.stdin.drain()
                problem: str | None = json.loads(await process.stdout.readline())
            self._idle[process] = asyncio.get_running_loop().call_later(_IDLE_SECS, self._retire, process)
            return problem
        except (OSError, ValueError, RuntimeError) as error:
            if process is None:
                raise Refusal(Code.UNAVAILABLE, f"no process could be started to judge a schema: {error}") from None
            return f"it could not be judged in {secs:g} s (limits.schema_secs), or with the memory that it may take"
        finally:
            self._slots.release(caller)
            if process and process not in self._idle:
                _kill(process)

    def _take_idle(self) -> Process | None:
        while self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if process.returncode is None:
                return process
        return None

    def _retire(self, process: Process) -> None:
        self._idle.pop(process).cancel()
        _kill(process)


async def _start() -> Process:
    env = passed(["LD_LIBRARY_PATH"])
    command = (sys.executable, "-I", "-S", "-c", _PROGRAM, str(Path(__file__).parents[2]), *filter(None, sys.path))
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env, start_new_session=True
    )


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
