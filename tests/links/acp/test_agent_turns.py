"""Prompts, updates, permissions and outcomes of ACP agents."""

import asyncio
import json

import pytest

from tests.support.waiting import alive, until


async def test_any_input_becomes_a_prompt(launch):
    gateway = await launch({"agent": "echo", "skills": ["work"]})
    for given, prompt in [
        ("plain", "plain"),
        ({"prompt": "wrapped"}, "wrapped"),
        ({"prompt": "p", "extra": 1}, "p\n\nextra: 1"),
        ({"task_type": "t", "instruction": "do it", "k": "v"}, "do it\n\ntask_type: t\nk: v"),
        ({"city": "Zürich"}, '{\n  "city": "Zürich"\n}'),
    ]:
        assert (await gateway.run(given))["output"]["text"] == prompt


async def test_updates_stay_in_order_amid_noise(host):
    script = """
sys.stderr.write('x' * 2_000_000)
write(b'a banner\\n[1]\\n\\xff\\n')
update('something_new', a=1)
for n in range(3000): say(f'{n},')
say(str(call('vendor/unknown')['error']['code']))
"""
    assert (await host.run(script))["output"]["text"] == "".join(f"{n}," for n in range(3000)) + "-32601"


async def test_a_large_chunk_arrives_whole_and_limits_fail_one_task(launch, agent):
    gateway = await launch(agent.settings(), limits={"agent_line_bytes": 3_000_000, "output_bytes": 5_000_000})
    task = await gateway.run("say('x' * 2_000_000)")
    assert task["output"]["text"] == "x" * 2_000_000
    for script, limit in [
        ("say('x' * 3_000_000)", "agent_line_bytes"),
        ("while True: say('x' * 9999)", "output_bytes"),
    ]:
        error = (await gateway.run("say('kept')\n" + script, session=task["session"]))["error"]
        assert error["code"] == "TOO_LARGE"
        assert limit in error["message"]
        assert error["partial_output"]["text"].startswith("kept")
    assert (await gateway.run("say('fine')", session=task["session"]))["output"]["text"] == "fine"


async def test_a_tail_is_taken_in_and_anything_later_never_reaches_the_next_task(launch, agent, tmp_path):
    gateway, go = await launch(agent.settings(settle_secs=0.5)), str(tmp_path / "go")
    first = await gateway.run(
        f"say('head ', messageId='m'); end(); sleep(0.05); say('TAIL'); wait_for({go!r}); say('LATE'); "
        f"wait_for({go + '2'!r}); say('LATER', messageId='m'); open({go + '3'!r}, 'w')"
    )
    assert first["output"]["text"] == "head TAIL"
    (tmp_path / "go").touch()
    assert (await until(lambda: gateway.logged("late_update")))[0]["task"] == first["id"]
    script = f"open({go + '2'!r}, 'w'); wait_for({go + '3'!r}); say('next')"
    assert (await gateway.run(script, session=first["session"]))["output"]["text"] == "next"
    assert (await gateway.ended(first))["output"]["text"] == "head TAIL"


async def test_an_outcome_says_what_happened(host):
    for script, code, cause in [
        ("say('no'); end('refusal')", "AGENT_REFUSED", "refused"),
        ("end(_meta={'vendor': {'error': 'quota'}})", "EMPTY_RESULT", '"_meta": {"vendor": {"error": "quota"}}'),
        ("say('half'); end('cancelled')", "INTERRUPTED", "half"),
        ("fail(-32000)", "AGENT_AUTH_REQUIRED", "login"),
        ("fail(-32603, 'model is down')", "AGENT_FAILED", "model is down"),
        ("say('half'); print('out of cheese', file=sys.stderr); os._exit(3)", "AGENT_EXITED", "out of cheese"),
        ("subprocess.Popen(['/bin/sleep', '100']); os._exit(4)", "AGENT_EXITED", "status 4"),
    ]:
        task = await host.run(script)
        assert (task["state"], task["error"]["code"], task["error"]["retryable"]) == ("failed", code, False)
        assert cause in json.dumps(task["error"])
        assert len(task["attempts"]) == 1
    task = await host.run("update('tool_call', toolCallId='t', title='Open'); say('cut'); end('max_tokens')")
    assert (task["state"], task["usage"], task["output"]["tool_calls"][0]["status"]) == ("completed", None, "failed")
    assert "max_tokens" in task["output"]["warnings"][0]


async def test_silence_is_a_stall_only_with_nothing_open(launch, agent):
    gateway = await launch(agent.settings(), limits={"stall_secs": 0.5, "cancel_secs": 0.2})
    script = "update('tool_call', toolCallId='t'); sleep(1.5)"
    assert (await gateway.run(script))["state"] == "completed"
    assert (await gateway.run("ignore_stops(); sleep(100)"))["error"]["code"] == "STALLED"
    assert agent.got("session/cancel")
    assert not alive(agent.pids()[-1])


@pytest.mark.parametrize(
    ("permissions", "question", "chosen"),
    [
        ("allow", "ask()", "allow_once"),
        ("deny", "ask()", "reject_once"),
        ("deny", "ask(options=['allow_always', 'allow_once'])", "cancelled"),
        ({"read": "allow", "edit": "deny"}, "ask('read'); ask('edit')", "allow_oncereject_once"),
        ({"read": "allow"}, "ask('read', ['allow_always', 'reject_once'])", "reject_once"),
    ],
)
async def test_permission_options_are_chosen_by_kind(launch, agent, permissions, question, chosen):
    output = (await (await launch(agent.settings(permissions=permissions))).run(question))["output"]
    assert output["text"] == chosen
    assert bool(output["warnings"]) == (chosen != "allow_once")


async def test_a_known_agent_is_put_in_its_asking_mode_and_kept_there(launch, agent):
    gateway = await launch(agent.settings({"NAME": "@scope/codex-acp", "OFFERS": "load"}))
    session = (await gateway.run("say('a'); update('current_mode_update', currentModeId='agent')"))["session"]
    await gateway.run("say('b')", session=session)
    await gateway.run("say('c')", session=session)
    await gateway.restart()
    await gateway.run("say('d')", session=session)
    assert [message["params"]["modeId"] for message in agent.got("session/set_mode")] == ["read-only"] * 3


async def test_an_agent_that_asks_only_if_its_environment_says_so_is_restarted_with_it(launch, agent):
    gateway = await launch(agent.settings({"NAME": "OpenCode"}))
    tasks = await asyncio.gather(*(gateway.run("say(os.environ.get('OPENCODE_PERMISSION', 'no'))") for _ in range(3)))
    assert all('"edit*":"ask"' in task["output"]["text"] for task in tasks)
    assert len(agent.prompts()) == 3


async def test_an_unknown_agent_runs_with_a_warning(launch, agent):
    task = await (await launch(agent.settings(mode_warning=True))).run("say('a')")
    assert "may act without asking" in task["output"]["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"env": {"ON_SET_MODE": "fail(-32602)"}, "mode": "careful"}, "AGENT_MODE_FAILED"),
        ({"env": {"ON_NEW": "fail(-32000)"}}, "AGENT_AUTH_REQUIRED"),
        ({"env": {"ON_INITIALIZE": "sleep(100)"}}, "UNAVAILABLE"),
        ({"command": ["no-such-program"]}, "AGENT_EXITED"),
    ],
)
@pytest.mark.slow
async def test_an_agent_that_cannot_be_set_up_is_sent_nothing(launch, agent, settings, code):
    gateway = await launch(agent.settings(**settings), limits={"agent_start_secs": 3, "agent_processes": 1})
    for _ in range(2):
        task = await gateway.run("say('a')")
        assert (task["error"]["code"], task["attempts"][0]["sent"]) == (code, False)
    assert (await gateway.delegate())["health"] == "down"
    assert not agent.prompts()


async def test_a_damaged_message_is_salvaged_or_missed_aloud(host):
    head = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%s","update":'
    chunk = head + b'{"sessionUpdate":"agent_message_chunk","n":NaN,"content":{"text":"caf\xe9"}}}}\n'
    cut_short = head + b"\n"
    task = await host.run(f"for line in {[chunk, cut_short]}: write(line % state['session'].encode())")
    assert (task["output"]["text"], "could not be read" in task["warnings"][0]) == ("caf\ufffd", True)


async def test_keys_that_an_agent_quotes_are_redacted(launch, agent):
    env = {"KEY": "sk-very-secret", "ON_NEW": "print('bad key', os.environ['KEY'], file=sys.stderr); os._exit(1)"}
    gateway = await launch(agent.settings(env))
    assert "bad key [redacted]" in (await gateway.run("say('a')"))["error"]["message"]
    assert (await gateway.get("/v1/delegates", who="bob"))["items"][0]["problem"] is None
    await gateway.stop()
    assert "sk-very-secret" not in json.dumps(gateway.log)
