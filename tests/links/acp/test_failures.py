"""Naming an agent's failure, resting it only for a cause, and healing it."""

import time

import pytest

from gateway.agents.agent import Agent, Cause
from gateway.agents.known import KNOWN_AGENTS
from gateway.config.load import load_config
from gateway.links.acp.launch import launch_of
from protocol.acp.jsonrpc import RpcError

EXPIRED = '{"error": {"message": "API key expired.", "details": [{"reason": "API_KEY_INVALID"}]}}'


@pytest.mark.parametrize(
    ("name", "code", "message", "data", "cause"),
    [
        (None, -32603, "cannot parse app.py at line 429", None, Cause.OTHER),
        (None, -32603, "bad input: you've hit your usage limit", None, Cause.OTHER),
        (None, -32603, "Internal error: You've hit your usage limit", None, Cause.LIMIT),
        (None, 429, "anything", None, Cause.LIMIT),
        (None, -32000, "anything", None, Cause.LOGIN),
        ("claude", -32603, "x", {"errorKind": "billing_error"}, Cause.LIMIT),
        ("claude", -32603, "You've hit your limit", {"errorKind": "server_error"}, Cause.OTHER),
        ("claude", -32603, "Internal error: Prompt is too long", None, Cause.CONTEXT_FULL),
        ("claude", -32002, "Resource not found", {"sessionId": "s"}, Cause.ENGINE_WAS_DEAD),
        ("claude", -32603, "The Claude Agent process exited unexpectedly.", None, Cause.ENGINE_DIED),
        ("codex", -32603, "x", {"codexErrorInfo": "usageLimitExceeded"}, Cause.LIMIT),
        ("codex", -32603, "x", {"codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": 401}}}, Cause.LOGIN),
        ("codex", -32603, "Rate limit reached", {"codexErrorInfo": "badRequest"}, Cause.OTHER),
        ("codex", 1001, "x", None, Cause.ENGINE_DIED),
        ("gemini", 400, EXPIRED, None, Cause.LOGIN),
        ("gemini", 400, "the input says API_KEY_INVALID", None, Cause.OTHER),
        ("qwen", -32603, "x", {"details": "402 Insufficient credits"}, Cause.LIMIT),
        ("qwen", -32603, "x", {"details": "400 see line 429"}, Cause.OTHER),
        ("opencode", -32603, "x", {"errorName": "ContextOverflowError"}, Cause.CONTEXT_FULL),
    ],
)
def test_what_an_error_means(name, code, message, data, cause):
    error = RpcError({"code": code, "message": message, "data": data})
    assert KNOWN_AGENTS.get(name, Agent)().diagnose(error).cause is cause


async def test_no_answer_or_input_rests_a_delegate(launch, agent):
    gateway = await launch(delegates={name: agent.settings(agent=name, skills=[name]) for name in ("codex", "claude")})
    flagged = "update('session_info_update', _meta={'codex': {'threadStatus': {'type': 'systemError'}}})"
    for name, script, code in [
        ("codex", "fail(-32603, 'cannot parse app.py at line 429')", "AGENT_FAILED"),
        ("codex", "fail(-32603, 'Usage limit reached')", "AGENT_FAILED"),  # words that the task itself holds
        ("codex", f"say('Rate ' + 'limit reached', messageId='m'); {flagged}", "AGENT_FAILED"),
        ("codex", "end(_meta={'count': 429})", "EMPTY_RESULT"),
        ("claude", "update('usage_update', _meta={'_claude/rateLimit': {'status': 'allowed'}})", "EMPTY_RESULT"),
    ]:
        assert (await gateway.run(script, name))["error"]["code"] == code
    assert [one["resting_secs"] for one in (await gateway.get("/v1/delegates"))["items"]] == [0, 0]


async def test_a_rest_lasts_until_the_stated_reset_and_lets_one_probe_through(launch, agent):
    limit = {"status": "rejected", "resetsAt": time.time() + 3600}
    script = f"""
update('usage_update', _meta={{'_claude/rateLimit': {limit}}})
send(id=request_id, error={{'code': -32603, 'message': 'x', 'data': {{'errorKind': 'rate_limit'}}}}); raise Answered
"""
    gateway = await launch(agent.settings(agent="claude"))
    await gateway.run(script)
    assert 3500 < (await gateway.delegate())["resting_secs"] <= 3600
    assert (await gateway.run("say('lifted')"))["state"] == "completed"
    assert (await gateway.delegate())["resting_secs"] == 0
    tasks = [await gateway.run(script) for _ in range(3)]
    assert {task["error"]["code"] for task in tasks} == {"AGENT_LIMIT_REACHED"}
    assert [task["attempts"][0]["sent"] for task in tasks] == [True, True, False]


async def test_after_an_internal_error_the_next_task_gets_a_new_process_with_its_context(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "resume"}))
    first = await gateway.run("say('a')")
    assert (await gateway.run("fail(-32603)", session=first["session"]))["error"]["code"] == "AGENT_FAILED"
    assert (await gateway.run("say('b')", session=first["session"]))["warnings"] == []
    [resumed] = agent.got("session/resume")
    assert (resumed["pid"], resumed["params"]["sessionId"]) == (
        agent.pids()[1],
        first["attempts"][0]["upstream_session"],
    )


async def test_it_is_logged_in_only_when_it_asks(launch, agent):
    needs_login = {"ON_NEW": "state.get('in') or fail(-32000)", "ON_AUTHENTICATE": "state['in'] = True"}
    delegates = {
        "asks": agent.settings(needs_login, auth_method="key", skills=["asks"]),
        "stored": agent.settings(auth_method="key", skills=["stored"]),
        "withheld": agent.settings(needs_login, agent="codex", skills=["withheld"]),
    }
    gateway = await launch(delegates=delegates, env={"OPENAI_API_KEY": "dummy-key"})
    assert [(await gateway.run("say('a')", name))["state"] for name in ("asks", "stored")] == ["completed"] * 2
    advice = (await gateway.run("say('a')", "withheld"))["error"]["message"]
    assert advice.endswith('adding "OPENAI_API_KEY" to delegates.withheld.pass_env')
    assert [message["params"] for message in agent.got("authenticate")] == [{"methodId": "key"}]


def test_with_no_config_an_agent_gets_its_own_variables_and_no_other_secret(tmp_path, monkeypatch):
    (tmp_path / "claude-agent-acp").touch(0o755)
    own = {"ANTHROPIC_API_KEY": "a", "CLAUDE_CONFIG_DIR": "b", "HTTPS_PROXY": "c", "PATH": str(tmp_path)}
    monkeypatch.setattr(
        "os.environ", own | dict.fromkeys(("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN"), "x")
    )
    assert launch_of(load_config(None).delegates[0], KNOWN_AGENTS["claude"]).environment == own
