"""Every gateway here has a cap on its processor time, and fails its test if its memory ever passed the bound."""

import asyncio
import re
import resource
import sys
from pathlib import Path

import pytest

MOST_MIB, PROCESSOR_SECS = 400, 60


@pytest.fixture
async def launch(launch):
    if sys.platform != "linux":
        pytest.skip("needs prlimit and /proc")
    gateways = []

    async def start(*arguments, **options):
        gateways.append(gateway := await launch(*arguments, **options))
        resource.prlimit(gateway.process.pid, resource.RLIMIT_CPU, (PROCESSOR_SECS, PROCESSOR_SECS))
        return gateway

    yield start
    for gateway in gateways:
        if gateway.process.returncode is None:
            status = await asyncio.to_thread(Path(f"/proc/{gateway.process.pid}/status").read_text)
            assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024 < MOST_MIB
