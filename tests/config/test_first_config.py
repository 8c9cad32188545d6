"""Going from no config to the one that `init` writes."""

import asyncio
import json
import tomllib
from pathlib import Path

from tests.support.gateway import COMMAND, bare_environment, free_port, run_command


async def test_a_session_from_before_init_goes_on(tmp_path):
    _, out, _ = await run_command("send", "--json", "echo", "one", home=tmp_path)
    session = json.loads(out)["session"]
    _, out, _ = await run_command("init", home=tmp_path)
    token = (Path(out.strip()).parent / "secrets/admin.token").read_text().strip()
    environment = bare_environment(tmp_path) | {"LDP_GATEWAY_LISTEN": f"127.0.0.1:{free_port()}"}
    daemon = await asyncio.create_subprocess_exec(COMMAND, "serve", env=environment, stderr=asyncio.subprocess.PIPE)
    try:
        assert b"ready" in await daemon.stderr.readline()
        for options in ([], ["--token", token]):
            status, out, said = await run_command(
                "send", "--json", "--session", session, *options, "echo", "two", home=tmp_path
            )
            assert (status, json.loads(out or "{}").get("session")) == (0, session), said
    finally:
        daemon.terminate()
        await daemon.communicate()


async def test_with_no_earlier_work_the_operator_is_admin(tmp_path):
    _, out, _ = await run_command("init", home=tmp_path)
    assert list(tomllib.loads(Path(out.strip()).read_text())["callers"]) == ["admin", "client"]
