"""Contracts, daily budgets and rate limits."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.delegate import failed, result, update
from tests.support.gateway import CALLERS
from tests.support.waiting import until

SPENDING = "for step in range(1, 7):\n  say(f'{step} '); cost(step / 4)\n  if step == 4 and cancelled.wait(1): break"


def contract(failure_policy="fail_closed", within=None, depth=None, **budget):
    deadline = None if within is None else (datetime.now(UTC) + timedelta(seconds=within)).isoformat()
    return {
        "deadline": deadline,
        "policy": {"failure_policy": failure_policy, "budget": budget, "max_delegation_depth": depth},
    }


def alice_with(**settings):
    return {**CALLERS, "alice": {**CALLERS["alice"], **settings}}


async def test_an_agent_is_stopped_at_its_cap_or_reported_over_it(host):
    closed = await host.run(SPENDING, contract=contract(max_cost_usd=1))
    assert (closed["error"]["code"], closed["usage"]["cost_usd"]) == ("BUDGET_EXCEEDED", 1)
    assert closed["error"]["partial_output"]["text"] == "1 2 3 4 "
    opened = await host.run(SPENDING, contract=contract("fail_open", max_cost_usd=1))
    verdict = {"contract_satisfied": False, "contract_violations": ["budget_cost_exceeded"]}
    assert (opened["state"], opened["provenance"].items() >= verdict.items()) == ("completed", True)
    assert opened["provenance"]["contract_id"] == opened["contract"]["contract_id"]


async def test_deadlines(host, agent):
    for policy in ("fail_open", "fail_closed"):
        assert (await host.run("say('a')", contract=contract(policy, -1)))["error"]["code"] == "DEADLINE_EXCEEDED"
    assert not agent.pids()
    session = (await host.run("say('warm')"))["session"]
    error = (await host.run("say('part'); cancelled.wait()", session=session, contract=contract(within=1)))["error"]
    assert (error["code"], error["partial_output"]["text"]) == ("DEADLINE_EXCEEDED", "part")
    assert (await host.delegate())["standing"]["work"]["success_rate"] == 1
    late = await host.run("sleep(1.1); say('late')", session=session, contract=contract("fail_open", 1))
    assert (late["output"]["text"], late["provenance"]["contract_violations"]) == ("late", ["deadline_exceeded"])


async def test_a_delegates_result_is_judged_and_what_remains_is_passed_on(relay, delegate):
    unchecked = await relay.run(1, contract=contract(depth=2, max_tokens=10))
    assert ("could not be checked" in unchecked["warnings"][0], unchecked["provenance"]["contract_satisfied"]) == (
        True,
        None,
    )
    policy = delegate.got("TASK_SUBMIT")[0]["body"]["contract"]["policy"]
    assert (policy["max_delegation_depth"], policy["budget"]["max_tokens"]) == (1, 10)
    (await relay.submit(1, contract=contract(max_cost=1))).refused(400, "INVALID_MESSAGE")
    assert (await relay.run(1, contract=contract(depth=0)))["error"]["code"] == "CONTRACT_VIOLATED"
    assert len(delegate.got("TASK_SUBMIT")) == 1
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, "dear", tokens_used=11)
    assert (await relay.run(1, contract=contract(max_tokens=11)))["provenance"]["contract_satisfied"] is True
    error = (await relay.run(1, contract=contract(max_tokens=10)))["error"]
    assert (error["code"], error["partial_output"]) == ("CONTRACT_VIOLATED", "dear")


async def test_a_child_task_gets_what_is_left(launch, agent, delegate):
    gateway = await launch(
        delegates={"a": agent.settings(skills=["code"], tools=["delegate"]), "d": delegate.settings()}
    )
    script = "cost(0.25); sleep(0.2); say(str(tool('delegate', skill='work', input='x')))"
    await gateway.run(script, "code", contract=contract(depth=2, max_cost_usd=1))
    policy = delegate.got("TASK_SUBMIT")[0]["body"]["contract"]["policy"]
    assert (policy["budget"]["max_cost_usd"], policy["max_delegation_depth"]) == (0.75, 0)
    assert "max_delegation_depth" in (await gateway.run(script, "code", contract=contract(depth=0)))["output"]["text"]


@pytest.mark.parametrize("together", [False, True])
async def test_a_daily_cap_holds_under_parallel_tasks_and_across_a_restart(launch, delegate, together):
    async def dear(message):
        await asyncio.sleep(0.05)
        return result(message, cost_usd=0.25)

    delegate.on["TASK_SUBMIT"] = dear
    gateway = await launch(delegate.settings(), callers=alice_with(budget={"max_cost_usd": 1}))
    if not together:
        for number in range(2):
            await gateway.run(number)
        await gateway.restart()
    await asyncio.gather(*(gateway.submit(number, wait=30) for number in range(10)))
    await gateway.restart()
    refusal = await gateway.submit(1)
    refusal.refused(429, "BUDGET_EXCEEDED")
    assert 0 < int(refusal.headers["Retry-After"]) <= 86_400
    assert (len(delegate.got("TASK_SUBMIT")), (await gateway.get("/v1/usage"))["cost_usd"]) == (4, 1)
    assert (await gateway.run(1, who="bob"))["state"] == "completed"


async def test_a_task_that_waits_for_a_slot_keeps_what_it_has_reserved(launch, delegate):
    async def dear(message):
        await go.wait()
        return result(message, cost_usd=1)

    go, delegate.on["TASK_SUBMIT"] = asyncio.Event(), dear
    gateway = await launch(delegate.settings(max_concurrent=2), callers=alice_with(budget={"max_cost_usd": 1}))
    for number in range(2):
        await gateway.submit(number, who="bob")
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 2)
    await gateway.waits(first := await gateway.submit(1), "slot")
    await gateway.waits(second := await gateway.submit(2), "budget")
    go.set()
    assert (await gateway.ended(first))["state"] == "completed"
    assert (await gateway.ended(second))["error"]["code"] == "BUDGET_EXCEEDED"


async def test_a_retry_that_waits_for_the_budget_holds_no_slot(launch, delegate):
    async def busy_once(message):
        await go.wait()
        return failed(message, "UNAVAILABLE") if len(delegate.got("TASK_SUBMIT")) == 1 else result(message)

    go, delegate.on["TASK_SUBMIT"] = asyncio.Event(), busy_once
    gateway = await launch(delegate.settings(max_concurrent=1), callers=alice_with(budget={"max_cost_usd": 1}))
    first = await gateway.submit(1)
    await until(lambda: delegate.got("TASK_SUBMIT"))
    await gateway.waits(second := await gateway.submit(2), "budget")
    go.set()
    assert [(await gateway.ended(one))["state"] for one in (first, second)] == ["completed"] * 2


async def test_a_task_takes_its_reservation_to_a_delegate_that_comes_free(launch, delegate, spare):
    for one in (delegate, spare):
        one.on["TASK_SUBMIT"] = lambda message: update(message) if message["body"]["input"] == 0 else result(message)
    both = {"a": delegate.settings(max_concurrent=1), "b": spare.settings(max_concurrent=1)}
    gateway = await launch(delegates=both, callers=alice_with(budget={"max_cost_usd": 1}))
    for name in both:
        await gateway.submit(0, who="bob", delegate=name)
    await gateway.waits(first := await gateway.submit(1), "slot")
    await gateway.waits(await gateway.submit(2, delegate=first["delegate"]), "budget")
    (spare if first["delegate"] == "a" else delegate).on["TASK_UPDATE"] = result
    assert (await gateway.ended(first))["state"] == "completed"


async def test_a_task_that_moves_behind_one_that_needs_the_budget_gives_it_up(launch, delegate, agent, tmp_path):
    delegate.on["TASK_SUBMIT"] = update
    shared = agent.settings(max_concurrent=1, context="caller", quality=0)
    both, routing = {"a": delegate.settings(max_concurrent=1, quality=1), "b": shared}, {"explore": 0}
    gateway = await launch(delegates=both, routing=routing, callers=alice_with(budget={"max_cost_usd": 1}))
    for name in both:
        await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('a')", who="bob", delegate=name)
    await gateway.waits(first := await gateway.submit("say('1')"), "slot")
    await gateway.waits(await gateway.submit("say('2')", delegate="b"), "budget")
    (tmp_path / "go").touch()
    assert (first["delegate"], (await gateway.ended(first))["output"]["text"]) == ("a", "1")


async def test_a_task_that_waits_for_a_summary_leaves_it_the_budget(launch, delegate):
    async def busy_at_the_summary(message):
        if len(delegate.got("TASK_SUBMIT")) != 2:
            return result(message, cost_usd=0.6 * (message["body"]["input"] == "dear"))
        await go.wait()
        return failed(message, "UNAVAILABLE")

    go, delegate.on["TASK_SUBMIT"] = asyncio.Event(), busy_at_the_summary
    gateway = await launch(delegate.settings(context="session"), callers=alice_with(budget={"max_cost_usd": 1}))
    fork = await gateway.post(f"/v1/sessions/{(await gateway.run('dear'))['session']}/fork", {"mode": "summary"})
    await until(lambda: len(delegate.got("TASK_SUBMIT")) == 2)
    await gateway.waits(task := await gateway.submit("next", session=fork["id"]), "summary")
    go.set()
    assert (await gateway.ended(task))["state"] == "completed"


async def test_a_running_turn_is_stopped_once_it_passes_the_daily_cap(launch, agent):
    gateway = await launch(agent.settings(), callers=alice_with(budget={"max_cost_usd": 0.9}))
    assert (await gateway.run(SPENDING))["error"]["code"] == "BUDGET_EXCEEDED"


async def test_a_rate_limit_outlives_a_restart_and_spares_repeats(launch, delegate):
    gateway = await launch(delegate.settings(), callers=alice_with(rate_per_sec=0.01))
    task = await gateway.run(1, id="t")
    await gateway.stop()
    await gateway.start()
    refusal = await gateway.submit(2)
    refusal.refused(429, "RATE_LIMITED")
    assert (50 < int(refusal.headers["Retry-After"]) <= 100, await gateway.run(1, id="t")) == (True, task)
