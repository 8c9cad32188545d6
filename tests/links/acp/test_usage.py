import pytest

from tests.support.delegate import result
from tests.support.waiting import until


def report(tokens):
    return f"say('a'); end(usage={{'inputTokens': {tokens}, 'outputTokens': 0, 'totalTokens': {tokens}}})"


ON_CHUNKS = "say('a'); [say('', _meta={'usage': {'inputTokens': 50, 'outputTokens': 0}}) for _ in 'ab']"


@pytest.mark.parametrize(
    ("settings", "turns", "total"),
    [
        ({}, [report(100), report(100)], 200),
        ({"token_reports": "cumulative"}, [report(100), report(200)], 200),
        ({"agent": "qwen"}, [ON_CHUNKS, ON_CHUNKS], 200),
        ({}, ["say('a')", "say('b')"], None),
    ],
    ids=["per turn", "cumulative", "on chunks", "nothing"],
)
async def test_two_turns_add_up(launch, agent, settings, turns, total):
    gateway = await launch(agent.settings(**settings))
    first = await gateway.run(turns[0])
    second = await gateway.run(turns[1], session=first["session"])
    totals = await gateway.get("/v1/usage")
    assert (totals["total_tokens"], totals["cost_usd"]) == (total, None)
    assert ((await gateway.session(first))["usage"] or {}).get("total_tokens") == total
    assert (second["usage"] or {}).get("total_tokens") == (total and 100)


@pytest.mark.parametrize(("name", "after_restart", "spent"), [("opencode", 0.75, 0.25), ("opencode", 0.1, 0.1)])
async def test_cost_is_the_rise_of_a_total_that_may_reset(launch, agent, name, after_restart, spent):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, agent=name))
    first = await gateway.run("cost(0.25); cost(0.5); say('a')")
    await gateway.restart()
    second = await gateway.run(f"cost({after_restart}); os._exit(1)", session=first["session"])
    assert (first["usage"]["cost_usd"], second["usage"]["cost_usd"]) == (0.5, spent)


async def test_the_ledger_is_by_source_and_model_and_each_caller_sees_its_own(launch, agent, delegate):
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, tokens_used=7, cost_usd=0.1)
    gateway = await launch(delegates={"acp": agent.settings(skills=["code"]), "ldp": delegate.settings()})
    await gateway.run("say('a'); end(usage={'inputTokens': 5, 'outputTokens': 3, 'cachedReadTokens': 2})", "code")
    for who in ("alice", "bob", "bob"):
        await gateway.run(1, who=who)
    await gateway.restart()
    totals = await gateway.get("/v1/usage", who="root")
    assert (totals["total_tokens"], totals["cached_tokens"], totals["cost_usd"]) == (29, 2, 0.3)
    assert (totals["by_caller"]["bob"]["total_tokens"], totals["by_delegate"]["ldp"]["input_tokens"]) == (14, None)
    ledger = (await gateway.get("/v1/usage"))["ledger"]
    assert [(line["source"], line["model"]) for line in ledger] == [
        ("acp:acp", "scripted-1"),
        ("ldp:delegate:fake", "1"),
    ]
    assert (await gateway.get("/v1/usage?since=2999-01-01T00:00:00Z"))["total_tokens"] is None
    (await gateway.get("/v1/usage?caller=bob")).refused(403, "FORBIDDEN")


async def test_cost_is_counted_once_across_a_crash_and_a_retry(launch, agent, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, idempotent=True))
    mark = str(tmp_path / "ran")
    runs = f"runs = open({mark!r}, 'a+'); runs.write('x'); runs.flush(); n = runs.tell(); cost(n); say(f'run{{n}}')\n"
    task = await gateway.submit(runs + "if n == 1: os._exit(1)\nif n == 2: cancelled.wait()")
    await until(lambda: gateway.said(task["session"], "run2"))
    await gateway.restart(reboot=True)
    assert (await gateway.ended(task))["usage"]["cost_usd"] == (await gateway.get("/v1/usage"))["cost_usd"] == 3
