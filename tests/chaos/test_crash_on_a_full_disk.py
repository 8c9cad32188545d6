"""What the store could not take before a crash, the keeper still knows."""

import resource
import sys

import pytest

from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")]


@pytest.mark.parametrize("code", ["AGENT_EXITED", "CANCELLED"])
async def test_an_ending_that_was_never_stored_keeps_its_cause_and_its_words(launch, agent, tmp_path, code):
    gateway, go = await launch(agent.settings(), limits={"cancel_secs": 1}), tmp_path / "go"
    ending = "cancelled.wait(); say('late')"
    if code == "AGENT_EXITED":
        ending = f"wait_for({str(go)!r}); say('late'); os._exit(3)"
    task = await gateway.submit(f"say('early '); {ending}")
    await until(lambda: gateway.said(task["session"], "early"))
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    if code == "CANCELLED":
        (await gateway.post(f"/v1/tasks/{task['id']}/cancel")).refused(503, "UNAVAILABLE")
    else:
        go.touch()
        await until(lambda: gateway.logged("store_failing") and not agent.living())
    await gateway.restart()
    error = (await gateway.ended(task))["error"]
    assert (error["code"], error["partial_output"]["text"]) == (code, "early late")
