import asyncio
import inspect
import time

import psutil


async def until(condition, secs=45):
    """Wait for a condition, which may be async, and return its value."""
    deadline = time.monotonic() + secs
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
