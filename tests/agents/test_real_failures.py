"""What real agents make of their provider's refusals."""

import pytest

from tests.support import real_agents

every_agent = pytest.mark.parametrize("name", real_agents.NAMES)
HOUR = pytest.approx(3600, abs=120)
COOL_DOWN = pytest.approx(300, abs=60)


async def refusal(gateway, input, **fields):
    """The task's error code, and for how long its delegate then rests."""
    task = await gateway.run(input, **fields)
    assert not [warning for warning in task["warnings"] if "may appear twice" in warning]
    return (task["error"] or {}).get("code"), (await gateway.delegate())["resting_secs"]


@every_agent
async def test_a_full_context_and_words_of_a_limit_fail_one_task_alone(launch, independent_agent, name):
    gateway = await launch(independent_agent(name))
    session = (await gateway.post("/v1/sessions", {}))["id"]
    if name != "opencode":  # it retries any error with such words, and compacts by itself
        words = "[[http 400 Rate limit exceeded in app.py at line 429]]"
        assert await refusal(gateway, words, session=session) == ("AGENT_FAILED", 0)
        full = (await gateway.run("[[error context]]", session=session))["error"]
        assert (full["code"], (await gateway.delegate())["resting_secs"]) == ("AGENT_CONTEXT_FULL", 0), full
        command = {"qwen": "send /compress, or ", "gemini": ""}.get(name, "send /compact, or ")
        assert full["message"].endswith(f"; {command}go on in a fresh context with `sessions continue`")
    else:
        assert await refusal(gateway, "[[http 400 cannot parse app.py]]", session=session) == ("AGENT_FAILED", 0)
    fresh = await gateway.post(f"/v1/sessions/{session}/continue", {"input": "[[say Afresh.]]"})
    assert (await gateway.ended(fresh))["output"]["text"] == "Afresh."


@every_agent
@pytest.mark.timeout(240)
async def test_a_limit_rests_it_but_for_a_probe(launch, independent_agent, name):
    settings = independent_agent(name)
    if name == "claude":  # only a subscription's limit has a stated end
        settings["env"]["CLAUDE_CODE_OAUTH_TOKEN"] = settings["env"].pop("ANTHROPIC_API_KEY")
    gateway = await launch(settings)
    session = (await gateway.post("/v1/sessions", {}))["id"]
    no_credit = "[[error quota]]" if name == "gemini" else "[[error credit]]"
    assert await refusal(gateway, no_credit, session=session) == ("AGENT_LIMIT_REACHED", COOL_DOWN)
    assert await refusal(gateway, "[[say Topped up.]]", session=session) == (None, 0)

    kind, rest = {"qwen": ("credit", COOL_DOWN), "opencode": ("rate", HOUR)}.get(name, ("limit", HOUR))
    limit = f"[[error {kind}]]"
    assert await refusal(gateway, limit, session=session) == ("AGENT_LIMIT_REACHED", rest)
    assert await refusal(gateway, limit, session=session) == ("AGENT_LIMIT_REACHED", rest)  # the probe
    untried = await gateway.run("[[say Too soon.]]", session=session)
    assert "is at its limit, and rests for" in untried["error"]["message"]


@every_agent
async def test_a_wait_of_an_hour_is_a_limit_or_a_stall_that_names_it(launch, independent_agent, name):
    gateway = await launch(independent_agent(name), limits={"stall_secs": 12})
    error = (await gateway.run("[[error rate]]"))["error"]
    if name == "qwen":  # it waits without a sign
        assert error["code"] == "STALLED"
        assert "a likely cause is a rate or usage limit" in error["message"]
    else:
        rest = COOL_DOWN if name in ("claude", "codex") else HOUR
        assert (error["code"], (await gateway.delegate())["resting_secs"]) == ("AGENT_LIMIT_REACHED", rest), error


if real_agents.OPTED_IN:

    @pytest.mark.timeout(240)
    async def test_opencode_retries_on_the_words_of_a_limit_and_then_fails_that_task_alone(launch, independent_agent):
        gateway = await launch(independent_agent("opencode"))
        task = await gateway.submit("[[http 400 cannot parse app.py at line 429]]", wait=60)
        for _ in range(2):  # its pauses add up to over a minute
            task = await gateway.ended(task)
        assert (task["error"]["code"], (await gateway.delegate())["resting_secs"]) == ("AGENT_FAILED", 0)
