"""Keepers that `ldp-gateway keepers` starts."""

import asyncio
import stat

import pytest

from gateway.processes.keepers import STARTER_VARIABLE
from tests.processes.conftest import LIMITS
from tests.support.gateway import COMMAND
from tests.support.waiting import alive, until


async def test_the_starter_starts_keepers_which_need_it_no_more(bench, monkeypatch):
    path = bench.cwd / "starter"
    starter = await asyncio.create_subprocess_exec(COMMAND, "keepers", path, umask=0o123)
    try:
        await until(path.exists)
        monkeypatch.setenv(STARTER_VARIABLE, str(path))
        await until(lambda: stat.S_IMODE(path.stat().st_mode) == 0o600)
        first, second = await asyncio.gather(bench.puppet(KEY="one"), bench.puppet(KEY="two"))
    finally:
        starter.kill()
        await starter.wait()
    first.process.hold("turn", LIMITS)
    first.process.detach()
    later = await bench.attach(first.process.id)
    assert await later.ask("say(os.environ['KEY'], oct(os.umask(0)))") == b"one 0o123"
    await second.process.stop()
    assert not alive(second.agent)
    with pytest.raises(OSError, match=r"Connection refused; start ldp-gateway-keepers\.service"):
        await bench.puppet()


async def test_a_socket_that_cannot_be_made_is_a_usage_error(tmp_path):
    (taken := tmp_path / "taken").write_text("mine")
    starter = await asyncio.create_subprocess_exec(COMMAND, "keepers", taken, stderr=-1)
    assert f"cannot listen on {taken}" in (await starter.communicate())[1].decode()
    assert (starter.returncode, taken.read_text()) == (2, "mine")
