"""Giving large buffers back to the system, so that the process is about as large as what it holds."""

import asyncio
import ctypes
import gc
import platform
import time
from collections.abc import Callable

_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1
_LARGE_BYTES = 2**20
_GROWTH_BYTES, _LOOK_SECS = 48 * 2**20, 0.1


def return_large_buffers() -> None:
    """Otherwise glibc soon keeps them, apart for each thread."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)


async def collect_on_growth(resident_bytes: Callable[[], int]) -> None:
    """The collector counts objects, so it overlooks the few in a failed request's traceback that hold megabytes."""
    least = resident_bytes()
    while True:
        await asyncio.sleep(_LOOK_SECS)
        if (size := resident_bytes()) > least + _GROWTH_BYTES:
            began = time.thread_time()
            gc.collect()
            least = resident_bytes()
            await asyncio.sleep(10 * (time.thread_time() - began))
        least = min(least, size)
