"""Each figure of /v1 is charged to whoever caused it, and agrees with the others."""

import pytest

from gateway.routing.evidence import Evidence, Observation
from tests.support.delegate import failed, result
from tests.support.figures import HAND_OFF, SPENDERS, spenders

pytestmark = pytest.mark.slow


def way_of(task):
    return [*(hop["delegate_id"] for hop in task["provenance"]["lineage"]), task["provenance"]["produced_by"]]


async def test_a_failure_keeps_its_lineage_through_a_chain(launch, in_front_of, delegate):
    back = await launch(delegate.settings(), gateway={"id": "back"}, limits={"retry_secs": 0})
    front = await in_front_of(back, limits={"retry_secs": 0})
    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "OUT_OF_INK")
    ran = await front.run(1)
    await delegate.stop()
    unsent = await front.run(2, contract={"policy": {"budget": {"max_cost_usd": 1}}})
    assert not [warning for warning in unsent["warnings"] if "budget" in warning]
    assert [task["error"]["code"] for task in (ran, unsent)] == ["OUT_OF_INK", "UNAVAILABLE"]
    assert way_of(ran) == way_of(unsent) == ["ldp:delegate:alice", "back", "ldp:delegate:fake"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_after_a_hand_off_each_agent_is_charged_its_own(request, launch, in_front_of, agent, store):
    shared = {"database": request.getfixturevalue("database_url"), "node": "only"} if store == "postgres" else {}
    back = await launch(delegates=spenders(agent), routing=HAND_OFF, gateway={"id": "back", **shared})
    seen_in_front = await (await in_front_of(back)).run("fail(-32603)")
    assert (seen_in_front["usage"]["cost_usd"], way_of(seen_in_front)[1:]) == (0.45, ["back", "acp:second"])

    [task] = (await back.get("/v1/tasks"))["items"]
    assert {one["delegate"]: one["usage"]["cost_usd"] for one in task["attempts"]} == SPENDERS
    usage, metrics = await back.get("/v1/usage"), await back.metrics()
    for number, (name, cost) in enumerate(SPENDERS.items()):
        steps = (await back.get(f"/v1/activity?delegate={name}&step_secs=60"))["items"]
        assert sum(step["cost_usd"] or 0 for step in steps) == usage["by_delegate"][name]["cost_usd"] == cost
        assert sum(step["failed"] for step in steps) == (name == "second")
        standing = (await back.delegate(number))["standing"]["work"]
        assert standing["observed"]["cost_usd"] == metrics[f"cost_usd_total/{name}"] == cost


async def test_a_task_that_is_sent_twice_counts_once_and_by_its_end(relay, delegate):
    def refuse_once(message):
        delegate.on["TASK_SUBMIT"] = lambda again: result(again, cost_usd=0.1)
        return failed(message, "UNAVAILABLE")

    delegate.card["metadata"] = {"ldp_gateway": "1"}
    await relay.restart()
    delegate.on["TASK_SUBMIT"] = refuse_once
    assert [one["sent"] for one in (await relay.run(1))["attempts"]] == [False, True]
    standing = (await relay.delegate())["standing"]["work"]
    assert (standing["tasks"], standing["success_rate"], standing["observed"]["cost_usd"]) == (1, 1, 0.1)


def test_one_free_task_does_not_make_a_delegate_look_cheap_to_the_router():
    mixed, steady = Evidence(), Evidence()
    for cost in (0.1, 0.1, 0.1, 0):
        mixed.observe(Observation(True, 1, cost))
        steady.observe(Observation(True, 1, 0.05))
    assert mixed.cost.mean > steady.cost.mean
