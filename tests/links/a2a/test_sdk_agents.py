from functools import partial

import pytest

from tests.support.a2a_peers import SDKS
from tests.support.waiting import until

WAYS = [*((sdk, "streamed") for sdk in SDKS), ("python-1", "rest"), ("python-0.3", "polled"), ("js-1", "polled")]


@pytest.mark.parametrize(("sdk", "how"), WAYS)
async def test_an_sdks_agent_converses_asks_fails_is_cancelled_and_is_rejoined(peers, launch, tmp_path, sdk, how):
    async with peers.serving(sdk, how) as agent:
        gateway = await launch(agent.settings)
        first = await gateway.run("hello")
        assert (first["output"]["text"], first["provenance"]["produced_by"]) == ("got hello", "peer")
        session = first["session"]
        asking = await gateway.submit("ask", session=session)
        assert (await gateway.question())["text"] == "Which?"
        await gateway.restart()
        await gateway.answer(await gateway.question(), text="blue")
        assert (await gateway.ended(asking))["output"]["text"] == "got blue"
        assert "It broke" in (await gateway.run("fail", session=session))["error"]["message"]
        assert len({one["context"] for one in agent.got}) == 1

        long = await gateway.submit(go := str(tmp_path / "go"))
        await until(lambda: gateway.said(long["session"], "got "))
        await gateway.restart()
        (tmp_path / "go").touch()
        assert (await gateway.ended(long))["output"]["text"] == f"got {go}"
        assert await gateway.said(long["session"], f"got {go}")

        hung = await gateway.submit(never := str(tmp_path / "never"))
        await until(lambda: gateway.said(hung["session"], "got "))
        cancelled = await gateway.post(f"/v1/tasks/{hung['id']}/cancel")
        assert (cancelled["state"], cancelled["attempts"][0]["stopped"]) == ("cancelled", True)
        assert (await (await gateway.ldp().open()).submit("by LDP", wait=60))["output"]["text"] == "got by LDP"
        await until(lambda: len(agent.got) >= 7)
        assert [one["text"] for one in agent.got] == ["hello", "ask", "blue", "fail", go, never, "by LDP"]


@pytest.mark.parametrize("how", ["streamed", "polled"])
async def test_an_agent_in_0_3_may_go_on_from_an_answer_without_a_new_state(peers, launch, tmp_path, how):
    async with peers.serving("python-0.3", how) as agent:
        gateway = await launch(agent.settings)
        for answer, said in ("reply", "replied"), (go := str(tmp_path / "go"), f"got {go}"):
            task = await gateway.submit("ask")
            await gateway.answer(await gateway.question(), text=answer)
            if answer == go:
                await until(partial(gateway.said, task["session"], "got "))
                (tmp_path / "go").touch()
            assert (await gateway.ended(task))["output"]["text"] == said
            assert len(await gateway.events(task["session"], "question_opened")) == 1


async def test_an_error_that_an_agent_raises_half_way_does_not_send_its_task_elsewhere(peers, launch, delegate):
    """In REST it is an HTTP 400, which from anyone else would prove that nothing ran."""
    async with peers.serving("python-1", "rest") as agent:
        delegates = {"first": agent.settings | {"quality": 1}, "second": delegate.settings(quality=0.01)}
        gateway = await launch(delegates=delegates, routing={"explore": 0, "strategy": "quality"})
        task = await gateway.run("raise")
        await until(lambda: agent.got)
        assert [(one["delegate"], one["sent"]) for one in task["attempts"]] == [("first", True)]
        assert "half-way" in task["error"]["message"]
