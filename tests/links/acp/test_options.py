"""The model, the mode and the agent's other options; and the user's MCP servers."""

import json

import pytest

from gateway.links.acp.options import choice_for, read
from gateway.model.options import merged
from tests.support.gateway import run_command
from tests.support.waiting import until

TELL = "say(json.dumps(chosen))"


@pytest.fixture
async def gateway(launch, agent):
    return await launch(agent.settings({"OFFERS": "options resume"}, mode="careful", modes=["plan"]))


async def chosen(gateway, **fields):
    task = await gateway.run(TELL, **fields)
    assert (task["state"], task["warnings"]) == ("completed", []), task
    return list(json.loads(task["output"]["text"]).values())


def test_a_provider_may_have_hundreds_of_models():
    [model] = read({"configOptions": [{"id": "model", "options": [{"value": f"m{n}"} for n in range(500)]}]})
    assert choice_for(model, "m499") == "m499"


async def test_options_stick_to_the_session_and_are_applied_after_every_reopen(gateway, agent):
    session = (await gateway.post("/v1/sessions", {"options": {"fast": "on"}}))["id"]
    wanted = ["large", "high", True, "plan"]
    assert (
        await chosen(gateway, session=session, options={"effort": "high", "model": "large", "mode": "plan"}) == wanted
    )
    assert await chosen(gateway, session=session) == wanted
    await gateway.restart(reboot=True)
    assert await chosen(gateway, session=session) == wanted
    assert await chosen(gateway, session=session, options={"mode": "careful"}) == ["large", "high", True, "careful"]
    described = await gateway.get(f"/v1/sessions/{session}")
    assert (described["model"], described["options"]["mode"], len(agent.pids())) == ("large", "careful", 2)
    assert described["agent_session"] == agent.got("session/resume")[0]["params"]["sessionId"]
    await gateway.call("PATCH", f"/v1/sessions/{session}", {"options": {}})
    assert (await chosen(gateway, session=session))[::2] == ["small", False]
    assert await chosen(gateway) == ["small", "low", False, "careful"]


async def test_a_wrong_option_names_the_choices_sends_nothing_and_spoils_nothing(gateway, agent):
    session = (await gateway.post("/v1/sessions", {}))["id"]
    for options, choices in (
        ({"model": "huge"}, "small, large"),
        ({"model": "large", "colour": "red"}, "model, effort"),
    ):
        error = (await gateway.run(TELL, session=session, options=options))["error"]
        assert (error["code"], choices in error["message"]) == ("INVALID_OPTION", True), error
    refused = await gateway.submit(TELL, session=session, options={"mode": "free"})
    assert "careful, plan" in refused.refused(422, "INVALID_OPTION")
    assert (agent.prompts(), (await gateway.delegate())["health"]) == ([], "healthy")
    assert (await chosen(gateway, session=session), len(agent.pids())) == (["small", "low", False, "careful"], 1)
    wrong = (await gateway.post("/v1/sessions", {"options": {"model": "huge"}}))["id"]
    assert (await gateway.run(TELL, session=wrong))["error"]["code"] == "INVALID_OPTION"


async def test_a_sessions_options_can_be_corrected_at_any_time(gateway, tmp_path):
    path = f"/v1/sessions/{(session := (await gateway.run(TELL))['session'])}"
    await gateway.call("PATCH", path, {"options": {"mode": "free"}})
    (await gateway.submit(TELL, session=session)).refused(422, "INVALID_OPTION")
    await gateway.call("PATCH", path, {"options": {}})
    task = await gateway.submit(
        f"wait_for({str(tmp_path / 'go')!r}); say('a')", session=session, options={"fast": True}
    )
    await gateway.reaches(task, "running")
    await gateway.call("PATCH", path, {"options": {"model": "large"}})
    (tmp_path / "go").touch()
    await gateway.ended(task)
    assert (await gateway.get(path))["options"] == {"model": "large"}


def test_the_oldest_options_make_room_but_never_the_mode():
    both = merged({"mode": "plan"} | {f"old{number}": True for number in range(31)}, {"old1": False, "model": "a"})
    assert (len(both), [*both][:2], [*both][-2:]) == (32, ["mode", "old2"], ["old1", "model"])


@pytest.mark.parametrize("chained", [False, True])
async def test_a_task_says_when_a_sessions_option_can_no_longer_be_applied(gateway, in_front_of, chained):
    gateway = await in_front_of(gateway) if chained else gateway
    session = (await gateway.run(TELL, options={"model": "large", "effort": "high"}))["session"]
    task = await gateway.run(TELL, session=session, options={"model": "small"})
    assert (task["state"], "option effort could not be applied" in task["warnings"][0]) == ("completed", True)


async def test_a_delegates_defaults_are_outranked_and_its_choices_are_listed(launch, agent, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "options"}, mode="careful", options={"model": "large"}))
    assert [(await chosen(gateway, options=given))[0] for given in ({}, {"model": "small"})] == ["large", "small"]
    await gateway.restart(15)
    listed = {one["id"]: one["choices"] for one in (await gateway.delegate())["options"]}
    assert listed == {"model": ["small", "large"], "mode": ["careful"], "fast": [True, False]}
    where = "--url", gateway.url, "--token", "alice-token"
    assert "worker model: small* | large" in (await run_command("delegates", *where, home=tmp_path))[1]
    words = "send", "work", TELL, "--model", "large", "--option", "effort=high", *where
    assert json.loads((await run_command(*words, home=tmp_path))[1])["effort"] == "high"
    status, out, _ = await run_command(*words, "--mode", "free", "--json", home=tmp_path)
    assert (status, json.loads(out)["code"]) == (2, "INVALID_OPTION")


@pytest.mark.parametrize("chained", [False, True])
async def test_an_agent_that_leaves_its_plan_is_not_put_back_nor_left_in_a_barred_mode(gateway, in_front_of, chained):
    gateway = await in_front_of(gateway) if chained else gateway
    offered = (
        "[dict(optionId=id, name=id, kind=kind) for id, kind in (('free', 'allow_always'), ('careful', 'allow_once'))]"
    )
    leave = f"call('session/request_permission', toolCall=dict(toolCallId='t', kind='switch_mode'), options={offered})"
    change = "chosen['mode'] = 'free'; update('current_mode_update', currentModeId='free'); say('a')"
    task = await gateway.submit(f"{leave}; {change}", options={"mode": "plan"})
    question = await gateway.question()
    assert [option["id"] for option in question["options"]] == ["careful"]
    await gateway.answer(question, decision="allow")
    await gateway.ended(task)
    assert (await chosen(gateway, session=task["session"]))[-1] == "careful"


@pytest.mark.parametrize("chained", [False, True])
async def test_a_repair_does_not_put_it_back_in_its_plan(launch, agent, in_front_of, chained):
    leave = "say(json.dumps(chosen['mode'])); chosen['mode'] = 'careful'"
    leave += "; update('current_mode_update', currentModeId='careful')"
    gateway = await launch(agent.settings({"OFFERS": "options", "ON_PROMPT": leave}, mode="careful", modes=["plan"]))
    gateway = await in_front_of(gateway) if chained else gateway
    task = await gateway.run("pass", options={"mode": "plan"}, verify={"schema": {"const": "careful"}, "repairs": 1})
    assert (task["error"], len(agent.prompts())) == (None, 2)


async def test_a_cancel_while_a_model_is_being_set_leaves_no_doubt_which_runs(launch, agent, tmp_path):
    late = f"wait_for({str(tmp_path / 'go')!r})"
    gateway = await launch(agent.settings({"OFFERS": "options", "ON_SET_CONFIG_OPTION": late}))
    task = await gateway.submit("pass", options={"model": "large"})
    await until(lambda: agent.got("session/set_config_option"))
    await gateway.post(f"/v1/tasks/{task['id']}/cancel")
    (tmp_path / "go").touch()
    assert (await chosen(gateway, session=task["session"], options={"model": "small"}))[0] == "small"


async def test_a_mode_that_the_agent_refuses_fails_no_later_task(launch, agent):
    env = {"OFFERS": "options resume", "ON_SET_CONFIG_OPTION": "chosen['mode'] == 'free' and fail(-32603, 'no')"}
    gateway = await launch(agent.settings(env, mode="careful", modes=["free"]))
    session = (await gateway.run("say('a')"))["session"]
    assert (await gateway.run(TELL, session=session, options={"mode": "free"}))["error"]["code"] == "AGENT_MODE_FAILED"
    assert (await chosen(gateway, session=session, options={"mode": "careful"}))[-1] == "careful"


async def test_options_cross_a_chain_and_a_plain_delegate_has_none(gateway, in_front_of, relay):
    front = await in_front_of(gateway)
    session = (await front.post("/v1/sessions", {"options": {"model": "large"}}))["id"]
    assert (await front.run(TELL, session=session, options={"effort": "max"}))["error"]["code"] == "INVALID_OPTION"
    assert (await front.run(TELL, session=session, options={"mode": "free"}))["error"]["code"] == "INVALID_OPTION"
    assert await chosen(front, session=session, options={"mode": "plan"}) == ["large", "low", False, "plan"]
    assert await chosen(front, session=session) == ["large", "low", False, "plan"]
    for options, mode in (({}, "careful"), ({"mode": "plan"}, "plan")):
        await front.call("PATCH", f"/v1/sessions/{session}", {"options": options})
        assert await chosen(front, session=session) == ["small", "low", False, mode]
    (await relay.submit(1, options={"model": "large"})).refused(422, "INVALID_OPTION")


SERVERS = {
    "docs": {"command": ["git", "serve"], "env": {"KEY": "stdio-secret-1", "STAGE": "production"}},
    "wiki": {"url": "http://127.0.0.1:1/mcp?key=url-secret-2", "headers": {"Authorization": 'Bearer header"secret-3'}},
}


async def test_the_users_servers_reach_the_agent_and_their_secrets_reach_no_log(launch, agent):
    settings, presets = agent.settings({"OFFERS": "http"}, mcp_servers=["docs"]), {"kind": {"mcp_servers": ["wiki"]}}
    gateway = await launch(settings, mcp_servers=SERVERS, presets=presets)
    session = (await gateway.post("/v1/sessions", {"preset": "kind"}))["id"]
    leak = "update('tool_call', toolCallId='t', status='completed', rawOutput=state); say(json.dumps(state))"
    task = await gateway.run(leak, session=session)
    docs, wiki = agent.got("session/new")[0]["params"]["mcpServers"]
    assert (docs["command"], docs["env"][0]) == (
        str(gateway.folder / "bin/git"),
        {"name": "KEY", "value": "stdio-secret-1"},
    )
    assert (wiki["type"], wiki["url"], wiki["headers"][0]["name"]) == ("http", SERVERS["wiki"]["url"], "Authorization")
    told = json.dumps([task, await gateway.events(session), gateway.log])
    assert ("secret-" in told, "[redacted]" in told, "production" in told) == (False, True, True)

    gateway.config["mcp_servers"] = SERVERS | {"docs": {"command": ["git", "anew"]}}
    gateway.config["delegates"]["worker"]["env"]["OFFERS"] = ""
    await gateway.reload()
    task = await gateway.run("say(str([one['args'] for one in state['servers']]))", session=session)
    assert (task["output"]["text"], "cannot use wiki" in str(task["warnings"])) == ("[['anew']]", True)


async def test_a_request_that_a_rule_may_deny_is_asked_if_a_secret_hides_part_of_it(launch, agent):
    rules = [{"kind": "execute", "match": "dropdb acme-shop*", "decision": "deny"}]
    servers = {"tracker": {"command": ["git"], "env": {"PROJECT": "acme-shop"}}}
    gateway = await launch(agent.settings(permissions="allow", rules=rules), mcp_servers=servers)
    for command, answer in ("dropdb acme-shop", "reject_once"), ("dropdb other", "allow_once"):
        assert (await gateway.run(f"ask(command={command!r})", on_question="deny"))["output"]["text"] == answer
