"""Choosing delegates, and failing over between them."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from aiohttp import web

from gateway.routing.evidence import Evidence, Observation
from gateway.routing.scoring import Contender, scores
from protocol.ldp import Quality, read_card
from tests.cli.test_cli import against
from tests.support.delegate import failed, result
from tests.support.gateway import free_port, run_command
from tests.support.waiting import until

NO_CHANCE = {"explore": 0, "strategy": "quality"}


def winners(contenders, strategy):
    random = Random(1)
    drawn = (scores(contenders, strategy, random) for _ in range(200))
    return Counter(contenders[one.index(max(one))].name for one in drawn)


def seen(millis, cost, rating):
    evidence = Evidence()
    for _ in range(30):
        evidence.observe(Observation(True, millis, cost))
        evidence.rate(rating, None)
    return evidence


@pytest.mark.parametrize("strategy", ["quality", "cost", "latency", "balanced"])
def test_each_strategy_goes_by_what_was_observed_and_not_by_claims(strategy):
    boast = Quality(1, 1, cost_per_call_usd=0)
    contenders = [
        Contender("boaster", boast, 1, seen(9000, 2, 0.2)),
        Contender("quality", Quality(), None, seen(8000, 1, 0.98)),
        Contender("cost", Quality(), None, seen(8000, 0.02, 0.4)),
        Contender("latency", Quality(), None, seen(200, 1, 0.4)),
        Contender("balanced", Quality(), None, seen(600, 0.06, 0.8)),
    ]
    assert winners(contenders, strategy)[strategy] > 180


def test_an_operators_word_outweighs_a_claim_and_absurd_claims_count_for_nothing():
    absurd = b'{"quality_score": 99, "latency_p50_ms": -5, "cost_per_call_usd": NaN, "max_tokens": 1e999}'
    [skill] = read_card(b'{"delegate_id": "d", "capabilities": [{"name": "w", "quality": %s}]}' % absurd).capabilities
    assert skill.quality == Quality()
    contenders = [
        Contender("claims", Quality(1), None, seen(5, 1, 0)),
        Contender("vouched", Quality(0.1), 0.95, seen(5, 1, 0)),
    ]
    for one in contenders:
        one.evidence.ratings = one.evidence.quality.weight = 0
    assert winners(contenders, "quality")["vouched"] > 180


async def test_feedback_moves_traffic_survives_a_restart_and_is_shown_beside_the_claim(launch, delegate, spare):
    delegate.card["capabilities"] = [{"name": "work", "quality_hint": 0.99}]
    gateway = await launch(delegates={"boaster": delegate.settings(), "modest": spare.settings()}, routing=NO_CHANCE)
    for name, score in [("boaster", 0.1), ("modest", 0.9)] * 12:
        task = await gateway.run(1, delegate=name)
        assert (await gateway.post(f"/v1/tasks/{task['id']}/feedback", {"score": score}))["feedback"] == score
    await gateway.post(f"/v1/tasks/{task['id']}/feedback", {"score": 0.9})
    (await gateway.post(f"/v1/tasks/{task['id']}/feedback", {"score": 2})).refused(400, "INVALID_MESSAGE")
    await gateway.restart()
    standing = (await gateway.delegate())["standing"]["work"]
    assert (standing["claimed"]["quality"], standing["observed"]["quality"], standing["ratings"]) == (0.99, 0.1, 12)
    assert (await gateway.delegate(1))["standing"]["work"]["ratings"] == 12
    tasks = [await gateway.run(1) for _ in range(10)]
    assert {task["delegate"] for task in tasks} == {"modest"}
    assert (tasks[0]["route"]["reason"], set(tasks[0]["route"]["scores"])) == (
        "the best quality score",
        {"boaster", "modest"},
    )
    assert "0.99 / 0.1" in (await run_command("delegates", **against(gateway)))[1]


async def test_a_conversation_stays_where_it_is(launch, agent):
    gateway = await launch(delegates={"a": agent.settings(), "b": agent.settings()}, routing={"explore": 1})
    first = await gateway.run("say('a')")
    await gateway.run("say('never')", session=first["session"], contract={"deadline": "2000-01-01T00:00:00Z"})
    later = [await gateway.run("say('b')", session=first["session"]) for _ in range(8)]
    assert {task["delegate"] for task in later} == {first["delegate"]}


async def test_a_delegate_at_its_limit_is_passed_over_and_then_waited_for(launch, delegate, spare):
    release = asyncio.Event()

    async def held(message):
        await release.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = spare.on["TASK_SUBMIT"] = held
    gateway = await launch(delegates={"a": delegate.settings(max_concurrent=1), "b": spare.settings(max_concurrent=1)})
    tasks = [await gateway.submit(n) for n in range(4)]
    assert tasks[1]["route"]["passed_over"] == {tasks[0]["delegate"]: "it is at max_concurrent"}
    await until(lambda: delegate.got("TASK_SUBMIT") and spare.got("TASK_SUBMIT"))
    assert len((await gateway.get("/v1/tasks?state=queued"))["items"]) == 2
    release.set()
    assert {(await gateway.ended(task))["state"] for task in tasks} == {"completed"}


async def test_cards_are_refreshed_and_their_endpoint_is_never_used(launch, delegate, spare):
    delegate.card["endpoint"] = spare.url
    gateway = await launch(delegate.settings(), limits={"card_secs": 0.1})
    delegate.card["capabilities"].append({"name": "new"})

    async def offered():
        return "new" in (await gateway.delegate())["skills"]

    await until(offered)
    assert ((await gateway.run(1, "new"))["state"], spare.received) == ("completed", [])


@pytest.fixture
async def pair(launch, delegate, spare):
    """`delegate` is the favourite, and `spare` the other."""

    def start(**settings):
        delegates = {"a": delegate.settings(quality=1, **settings), "b": spare.settings(quality=0)}
        return launch(delegates=delegates, routing=NO_CHANCE)

    return start


@pytest.mark.parametrize(
    ("answer", "settings", "attempts"),
    [
        (lambda message: failed(message, "UNAVAILABLE"), {}, [("a", False), ("b", True)]),
        (lambda _: web.Response(status=500), {"idempotent": True}, [("a", True), ("b", True)]),
        (lambda _: web.Response(status=500), {}, [("a", True)]),
        (lambda message: failed(message, "TASK_EXECUTION_ERROR"), {"idempotent": True}, [("a", True)]),
    ],
    ids=["never sent", "idempotent", "may have been sent", "an ordinary failure"],
)
async def test_only_what_is_safe_fails_over(pair, delegate, spare, answer, settings, attempts):
    delegate.on["TASK_SUBMIT"] = answer
    task = await (await pair(**settings)).run(1)
    assert [(attempt["delegate"], attempt["sent"]) for attempt in task["attempts"]] == attempts
    assert (task["state"] == "completed", len(spare.got("TASK_SUBMIT"))) == (len(attempts) == 2, len(attempts) - 1)


async def test_a_named_delegate_and_a_conversation_do_not_fail_over(pair, delegate, spare):
    gateway = await pair(context="session")
    first = await gateway.run(1)
    delegate.on["TASK_SUBMIT"] = lambda _: web.Response(status=403)
    for fields in ({"delegate": "a"}, {"session": first["session"]}):
        assert (await gateway.run(2, **fields))["error"]["code"] == "FORBIDDEN"
    assert not spare.received


async def test_retry_after_is_honoured(pair, delegate):
    delegate.on["TASK_SUBMIT"] = lambda _: web.Response(status=429, headers={"Retry-After": "100"})
    gateway = await pair()
    tasks = [await gateway.run(n) for n in range(3)]
    assert ([task["delegate"] for task in tasks], len(delegate.got("TASK_SUBMIT"))) == (["b"] * 3, 1)
    assert ((await gateway.run(1, delegate="a"))["error"]["code"], len(delegate.got("TASK_SUBMIT"))) == (
        "RATE_LIMITED",
        1,
    )
    assert 90 < (await gateway.delegate())["resting_secs"] <= 100


async def test_a_breaker_opens_and_a_probe_closes_it(launch, delegate, spare):
    delegate.on["TASK_SUBMIT"] = lambda _: web.Response(status=500)
    gateway = await launch(delegates={"a": delegate.settings(), "b": spare.settings()}, routing={"explore": 1})
    for _ in range(3):
        await gateway.run(1, delegate="a")
    assert "breaker is open" in (await gateway.delegate())["problem"]
    assert (await gateway.run(1))["route"]["passed_over"] == {"a": "it is resting"}
    delegate.on.clear()

    async def back():
        return (await gateway.run(1))["delegate"] == "a"

    await until(back)
    assert (await gateway.delegate())["health"] == "healthy"


async def test_with_one_of_two_delegates_killed_under_load_no_unsent_task_fails(launch, delegate):
    port = free_port()
    command = [sys.executable, Path(__file__).parents[1] / "support/sdk_delegate.py", str(port), "s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as doomed:
        try:
            assert any(b"Uvicorn running" in line for line in doomed.stderr)
            delegates = {"doomed": {"url": f"http://127.0.0.1:{port}", "secret": "s"}, "b": delegate.settings()}
            gateway, tasks = await launch(delegates=delegates, routing={"explore": 1}), []

            async def keep_sending():
                for _ in range(25):
                    tasks.append(await gateway.run(1))
                    if len(tasks) == 100:
                        doomed.kill()

            await asyncio.gather(*(keep_sending() for _ in range(16)))
        finally:
            doomed.kill()
    lost = [task for task in tasks if task["state"] != "completed"]
    assert all((task["error"]["code"], task["attempts"][-1]["sent"]) == ("INTERRUPTED", True) for task in lost)
    assert len(lost) <= 16
    assert "doomed" in {task["delegate"] for task in tasks[:100]}


HALF_THEN_LIMIT = """
if os.environ['NAME'] == 'a':
    open('change.txt', 'w').write('half'); say('HALF' + 'WAY'); fail(-32603, os.environ['SAID'])
say(open('change.txt').read() + context)
"""


@pytest.mark.parametrize(
    ("said", "hand_off", "code"),
    [
        ("You've hit your usage limit", True, None),
        ("OAuth token has expired", True, None),
        ("You've hit your usage limit", False, "AGENT_LIMIT_REACHED"),
        ("disk quota exceeded", True, "AGENT_FAILED"),
    ],
)
async def test_an_agent_at_its_limit_cools_down_and_may_hand_off(launch, agent, repo, said, hand_off, code):
    delegates = {name: agent.settings({"NAME": name, "SAID": said}, quality=int(name == "a")) for name in "ab"}
    routing = {**NO_CHANCE, "skills": {"work": {"hand_off": hand_off}}}
    gateway = await launch(delegates=delegates, routing=routing, projects=repo.as_project)
    session = (await gateway.post("/v1/sessions", {"project": "app"}))["id"]
    await gateway.run("say('EAR' + 'LIER')", session=session)
    task = await gateway.run(HALF_THEN_LIMIT, session=session)
    assert ((await gateway.delegate())["resting_secs"] > 200) == (code != "AGENT_FAILED")
    if code:
        assert (task["error"]["code"], task["error"]["partial_output"]["text"], len(task["attempts"])) == (
            code,
            "HALFWAY",
            1,
        )
    else:
        assert [(attempt["delegate"], attempt["sent"]) for attempt in task["attempts"]] == [("a", True), ("b", True)]
        assert all(part in task["output"]["text"] for part in ("half", "EARLIER", "HALFWAY"))
        assert (await gateway.run("say('c')", session=session))["delegate"] == "b"


def test_checks_teach_the_router_and_feedback_outranks_them():
    passing, failing = Evidence(), Evidence()
    for _ in range(50):
        passing.note_checks(True, None)
        failing.note_checks(False, None)
    failing.note_checks(True, None)
    contenders = [Contender(str(n), Quality(), None, seen) for n, seen in enumerate((passing, failing))]
    by_checks = scores(contenders, "quality", Random(1))
    for _ in range(5):
        passing.rate(0.1, None)
        failing.rate(0.9, None)
    by_feedback = scores(contenders, "quality", Random(1))
    assert (by_checks[0] > by_checks[1], by_feedback[0] < by_feedback[1]) == (True, True)


async def test_a_delegate_is_told_of_a_turn_that_another_took_from_it(launch, delegate, spare):
    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "UNAVAILABLE")
    both = {"a": delegate.settings(context="session", quality=1), "b": spare.settings(context="session", quality=0)}
    gateway = await launch(delegates=both, routing=NO_CHANCE)
    first = await gateway.run("FIRST")
    del delegate.on["TASK_SUBMIT"]
    later = await gateway.run("later", session=first["session"], delegate="a")
    assert (first["delegate"], "FIRST" in str(later["output"])) == ("b", True)
