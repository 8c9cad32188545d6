"""An agent on the official SDK, and real agents against the fake model."""

import psutil
import pytest

from tests.support import real_agents
from tests.support.waiting import alive, until

pytestmark = pytest.mark.parametrize("name", ["sdk", *real_agents.NAMES])


async def test_a_text_answer_an_allowed_write_and_a_cancel(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, permissions="allow", cwd=str(work)))
    alice = await gateway.ldp().open()
    answer = await alice.submit("[[say one two three]]", wait=60)
    assert (answer["output"]["text"], answer["provenance"]["tokens_used"]) == ("one two three", 1010)
    assert not any("not known" in warning for warning in answer["output"]["warnings"])

    answer = await alice.submit(f"[[write {work}/allowed.txt]]", wait=60)
    assert (work / "allowed.txt").read_text().startswith("written")
    assert [call["kind"] for call in answer["output"]["tool_calls"]] == ["edit"]

    await alice.submit("[[slow 60]]", "slow", wait=0)
    await until(lambda: gateway.said(alice.session, "tick0"))
    error = (await alice.send("TASK_CANCEL", task_id="slow"))["error"]
    assert (error["code"], error["partial_output"]["stop_reason"]) == ("CANCELLED", "cancelled")
    assert error["partial_output"]["text"].startswith("tick0")

    family = psutil.Process(gateway.process.pid).children(recursive=True)
    await alice.send("SESSION_CLOSE")
    assert family
    assert not [process for process in family if alive(process.pid)]


async def test_a_denied_write_does_not_happen(launch, independent_agent, name, tmp_path):
    (work := tmp_path / "work").mkdir()
    gateway = await launch(independent_agent(name, permissions="deny", cwd=str(work)))
    task = await gateway.run(f"[[write {work}/denied.txt]]")
    assert not (work / "denied.txt").exists()
    assert task["state"] == "completed"
    assert any("denied" in warning for warning in task["output"]["warnings"])
    assert [call["status"] for call in task["output"]["tool_calls"]] == ["failed"]
    if name != "sdk":
        task = await gateway.run("[[http 400]]", session=task["session"])
        assert task["error"]["code"] == "AGENT_FAILED"
        assert "scripted failure" in task["error"]["message"]
