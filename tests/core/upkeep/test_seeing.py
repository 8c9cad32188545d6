"""Metrics, traces, the audit trail and webhooks."""

import asyncio
import json

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from standardwebhooks import Webhook

from tests.support.delegate import failed, result
from tests.support.waiting import until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
HOOK_SECRET = "whsec_c2VjcmV0LW9mLXRoZS1ob29r"


async def test_metrics_count_what_happened_under_bounded_labels(launch, delegate, agent):
    gateway = await launch(delegates={"peer": delegate.settings(), "agent": agent.settings(skills=["code"])})
    delegate.on["TASK_SUBMIT"] = lambda message: result(message, tokens_used=5, cost_usd=0.25)
    await gateway.run(1), await gateway.run(2)
    delegate.on["TASK_SUBMIT"] = lambda message: failed(message, "ITS_OWN_CODE")
    await gateway.run(3), await gateway.submit(4, "no such skill")
    asking = await gateway.submit("ask()", "code")
    await gateway.submit("say('next')", "code", session=asking["session"])
    await gateway.question()
    expected = {
        "tasks_total//peer/completed": 2,
        "tasks_total/OTHER/peer/failed": 1,
        "overhead_seconds_count": 3,
        "link_cache_total/peer/hit": 2,
        "link_cache_total/peer/miss": 1,
        "handshakes_total/peer/ok": 1,
        "handshakes_total/agent/ok": 1,
        "tokens_total/peer": 10,
        "cost_usd_total/peer": 0.5,
        "refusals_total/NO_DELEGATE": 1,
        "unfinished_tasks/agent/queued": 1,
        "unfinished_tasks/agent/running": 1,
        "open_questions": 1,
        "agent_processes": 1,
        "ready": 1,
    }
    found = await gateway.metrics()
    assert {name: found.get(name) for name in expected} == expected
    assert found["commit_seconds_count"] >= 6 and found["oldest_queued_seconds"] > 0

    async def loop_was_timed():
        return (await gateway.metrics())["loop_lag_seconds_count"]

    await until(loop_was_timed)
    steps = (await gateway.get("/v1/activity?delegate=peer"))["items"]
    assert [sum(step[name] or 0 for step in steps) for name in ("completed", "failed", "cost_usd")] == [2, 1, 0.5]
    assert (await gateway.get("/v1/activity", who="bob"))["items"] == []

    gateway.config["gateway"]["metrics"] = "operator"
    await gateway.reload()
    assert [(await gateway.get("/metrics", who=who)).status for who in (None, "alice", "root")] == [401, 403, 200]


async def test_one_trace_runs_through_two_gateways_to_the_agent(launch, agent, listener):
    back = await launch(agent.settings(), gateway={"otlp_url": listener.url})
    upstream = {"url": back.url, "secret": "alice-secret", "token": "alice-token"}
    front = await launch(upstream, gateway={"otlp_url": listener.url})
    await front.post("/v1/tasks", {"skill": "work", "input": "fail(-1)"}, wait=60, headers=TRACEPARENT)
    await front.stop(), await back.stop()

    exports = [ExportTraceServiceRequest.FromString(body) for _, body in listener.got]
    spans = [span for one in exports for part in one.resource_spans for span in part.scope_spans[0].spans]
    by_parent, chain = {span.parent_span_id.hex(): span for span in spans}, ["00f067aa0ba902b7"]
    for name in ("task", "attempt", "task", "attempt"):
        span = by_parent[chain[-1]]
        assert (span.name, span.trace_id.hex(), span.status.message) == (name, TRACE, "AGENT_FAILED")
        chain.append(span.span_id.hex())
    assert agent.got("session/prompt")[0]["params"]["_meta"] == {"traceparent": f"00-{TRACE}-{chain[-1]}-01"}


async def test_with_no_collector_a_sound_traceparent_is_passed_on(relay, delegate):
    for given, passed in ((TRACEPARENT, TRACEPARENT["traceparent"]), ({"traceparent": "00-bad"}, None)):
        await relay.post("/v1/tasks", {"skill": "work", "input": 1}, wait=60, headers=given)
        assert delegate.last_request.headers.get("traceparent") == passed


async def test_the_audit_trail_names_who_answered_cancelled_merged_and_closed(studio):
    session, other = [(await studio.post("/v1/sessions", {"project": "app"}))["id"] for _ in range(2)]
    writing = await studio.submit("ask(); open('new', 'w').close()", session=session)
    await studio.answer(question := await studio.question(), decision="allow")
    await studio.ended(writing)
    waiting = await studio.submit("cancelled.wait()", session=session)
    await studio.post(f"/v1/tasks/{waiting['id']}/cancel")
    merged = await studio.post(f"/v1/sessions/{session}/merge", {"commit": "m"}, who="root")
    await studio.post(f"/v1/sessions/{other}/close", {"force": True})
    await studio.restart()

    trail = [(one["by"], one["action"], one["subject"]) for one in (await studio.get("/v1/audit"))["items"]]
    assert trail == [
        ("alice", "close", None),
        ("root", "merge", merged["merged_commit"]),
        ("alice", "cancel", waiting["id"]),
        ("root", "answer", question["id"]),
    ]
    assert (await studio.get("/v1/audit", who="bob"))["items"] == []


async def test_a_webhook_is_signed_and_retried_through_a_crash(launch, agent, listener):
    hooks = {"chat": {"url": listener.url, "secret": HOOK_SECRET, "callers": ["alice"]}}
    gateway, listener.status = await launch(agent.settings(), limits={"connect_secs": 1}, webhooks=hooks), 500
    await gateway.run("say('not for this hook')", who="bob")
    task = await gateway.submit("say('a private word'); ask()")
    question = await gateway.question()
    await until(lambda: gateway.logged("webhook_failing"))
    await gateway.stop(9)
    await gateway.stop_keepers()
    failed_id, listener.status, listener.got = listener.got[0][0]["webhook-id"], 200, []
    await gateway.start()

    await until(lambda: len(listener.got) == 2)
    told = {
        json.loads(body)["type"]: (headers, Webhook(HOOK_SECRET).verify(body, headers))
        for headers, body in listener.got
    }
    assert told["question_opened"][0]["webhook-id"] == failed_id
    assert told["question_opened"][1]["data"]["question"] == question["id"]
    ending = told["task_ended"][1]["data"]
    assert (ending["task"], ending["error"]["code"]) == (task["id"], "INTERRUPTED")
    assert "private" not in str(listener.got)


async def test_tasks_end_while_a_webhook_and_a_collector_hang(launch, delegate, listener):
    listener.status, hooks = None, {"dead": {"url": listener.url, "secret": "s"}}
    patient = {"connect_secs": 3600}
    gateway = await launch(delegate.settings(), limits=patient, gateway={"otlp_url": listener.url}, webhooks=hooks)
    await gateway.run(0)
    await until(lambda: listener.got)
    assert {task["state"] for task in await asyncio.gather(*map(gateway.run, range(50)))} == {"completed"}
    assert await gateway.stop() == 0
