"""The unmodified ldp-protocol SDK on both sides of the gateway."""

import subprocess
import sys
from pathlib import Path

import pytest
from ldp_protocol import LdpClient, TrustDomain

from tests.support.gateway import free_port
from tests.support.waiting import until


@pytest.fixture(scope="module")
def sdk_url():
    port = free_port()
    command = [sys.executable, Path(__file__).parents[2] / "support/sdk_delegate.py", str(port), "sdk-secret"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert any(b"Uvicorn running" in line for line in process.stderr)
        yield f"http://127.0.0.1:{port}"
        process.kill()


def client(**options):
    return LdpClient("ldp:delegate:alice", signing_secret="alice-secret", **options)


async def test_signed_tasks_reach_a_delegate_and_an_agent(launch, sdk_url):
    gateway = await launch(delegates={"sdk": {"url": sdk_url, "secret": "sdk-secret"}, "echo": {"agent": "echo"}})
    async with client() as sdk:
        assert (await sdk.discover_wellknown(gateway.url)).quality_score("work") == 0.8
        done = await sdk.submit_task(gateway.url, skill="work", input_data={"text": "héllo"})
        assert done["output"] == {"echo": {"text": "héllo"}}
        assert done["provenance"].items() >= {"produced_by": "ldp:delegate:sdk", "confidence": 0.9}.items()
        with pytest.raises(RuntimeError, match=r"TASK_EXECUTION_ERROR.*the handler failed"):
            await sdk.submit_task(gateway.url, skill="work", input_data="raise")
        await gateway.stop()
        gateway.keep_port()
        await gateway.start()
        done = await sdk.submit_task(gateway.url, skill="echo", input_data={"prompt": "hi"})
        assert done["output"] == {"text": "hi", "stop_reason": "end_turn", "tool_calls": [], "warnings": []}
        assert done["provenance"].items() >= {"payload_mode_used": "text", "confidence": None}.items()
    async with client(trust_domain=TrustDomain(name="elsewhere")) as stranger:
        with pytest.raises(ConnectionError, match="not trusted"):
            await stranger.establish_session(gateway.url)


async def test_a_wrong_secret_is_named(launch, sdk_url):
    gateway = await launch({"url": sdk_url, "secret": "mistyped"})
    task = await gateway.run(1)
    assert "secret" in task["error"]["message"]
    assert [attempt["sent"] for attempt in task["attempts"]] == [False]
    await until(lambda: gateway.logged("delegate_down"))
    assert (await gateway.delegate())["health"] == "down"
