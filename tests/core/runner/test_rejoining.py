"""An agent's turn goes on while its gateway is away, and the next gateway takes it over."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.gateway import COMMAND, bare_environment, run_command
from tests.support.waiting import alive, until

TRIPWIRE = str(Path(__file__).parents[2] / "support/tripwire")
WRITE, SESSION = "gateway.processes.attachment:Process.write", "gateway.links.acp.session:AcpSession"


@pytest.fixture
def go(tmp_path):
    """A file for scripts to wait for."""
    return tmp_path / "go"


def answers_to(agent):
    return [message["result"] for message in agent.got(None) if "result" in message]


async def text_of(gateway, task):
    return "".join(event["data"]["text"] for event in await gateway.events(task["session"], "text"))


@pytest.mark.parametrize(
    "tripwire",
    [
        f"after {SESSION}.reserve",
        f"before {SESSION}._write_prompt",
        f"before {WRITE} prompt",
        f"after {WRITE} prompt",
        f"before {WRITE} line",
        f"after {WRITE} line",
        "before gateway.core.runner.run:Run._end",
        f"before {SESSION}.release",
    ],
    ids=lambda tripwire: tripwire.split()[0] + " " + tripwire.rpartition(".")[2],
)
@pytest.mark.slow
async def test_a_kill_at_each_boundary_leaves_one_run_with_every_word(launch, agent, tripwire):
    gateway = await launch(agent.settings({"OFFERS": "resume"}), env={"PYTHONPATH": TRIPWIRE, "TRIPWIRE": tripwire})
    gateway.env = {}

    async def see_through():
        task = await gateway.submit("say('one '); cost(0.5); ask(); say(' two')", id="t")
        while not task.get("ended_at"):
            for question in (await gateway.get("/v1/questions?state=open"))["items"]:
                await gateway.answer(question, decision="allow")
            task = await gateway.get("/v1/tasks/t", wait=0.05)
        return task

    with suppress(aiohttp.ClientError):
        await see_through()
    assert await gateway.exited() == -signal.SIGKILL
    await gateway.start()
    task = await see_through()
    assert (task["output"]["text"], await text_of(gateway, task)) == ("one allow_once two",) * 2
    assert (len(agent.prompts()), len(answers_to(agent)), (await gateway.get("/v1/usage"))["cost_usd"]) == (1, 1, 0.5)
    once = ("question_opened", "question_closed", "permission", "task_ended")
    assert [event["kind"] for event in await gateway.events(task["session"], *once)] == list(once)
    assert (await gateway.run("say('next')", session=task["session"]))["warnings"] == []


@pytest.mark.parametrize(
    ("number", "settings"),
    [(signal.SIGKILL, {}), (signal.SIGUSR2, {}), (signal.SIGTERM, {"on_stop": "detach"})],
    ids=["kill", "usr2", "on_stop"],
)
async def test_a_question_keeps_its_id_and_deadline_and_the_agent_its_process(launch, agent, number, settings):
    gateway = await launch(agent.settings(), gateway=settings, limits={"drain_secs": 100})
    task = await gateway.submit("say('a '); ask(); say(' b')")
    question = await gateway.question()
    await gateway.restart(number)
    await gateway.restart(number)
    assert await gateway.question() == question
    await gateway.answer(question, decision="deny")
    task = await gateway.ended(task)
    assert (task["output"]["text"], len(task["attempts"]), len(task["warnings"])) == ("a reject_once b", 1, 1)
    assert (await gateway.run("say(context or 'same')", session=task["session"]))["output"]["text"] == "same"
    assert len(agent.pids()) == 1


@pytest.mark.slow
async def test_all_that_is_said_in_the_outage_arrives_once_and_the_outage_is_no_stall(launch, agent, go):
    gateway = await launch(agent.settings(), limits={"stall_secs": 2})
    done = Path(f"{go}.done")
    script = f"""
say('first', messageId='a'); update('tool_call', toolCallId='t'); wait_for({str(go)!r})
update('tool_call_update', toolCallId='t', status='completed')
for n in range(5000): say(f'{{n}},', messageId='b')
sleep(2.5); open({str(done)!r}, 'w'); wait_for({f"{go}.up"!r}); end(); say('late')
"""
    task = await gateway.submit(script)
    await until(lambda: gateway.events(task["session"], "tool_call"))
    await gateway.stop(signal.SIGKILL)
    go.touch()
    await until(done.exists)
    await gateway.start()
    Path(f"{go}.up").touch()
    said = "first\n\n" + "".join(f"{n}," for n in range(5000))
    assert ((await gateway.ended(task))["output"]["text"], await text_of(gateway, task)) == (said, said)


async def test_a_turn_that_outgrows_its_keeper_is_still_rejoined(launch, agent, go):
    gateway = await launch(agent.settings(), limits={"output_bytes": 200_000})
    script = f"""
say('head '); update('tool_call', toolCallId='t')
for n in range(100): update('tool_call_update', toolCallId='t', rawOutput=f'{{n:010000}}')
say('middle '); wait_for({str(go)!r})
for n in range(100): update('tool_call_update', toolCallId='t', rawOutput=f'{{n:010000}}')
update('tool_call_update', toolCallId='t', status='completed'); say('tail')
"""
    task = await gateway.submit(script)
    await until(lambda: gateway.said(task["session"], "middle"))
    await gateway.stop(signal.SIGKILL)
    go.touch()
    await gateway.start()
    assert (await gateway.ended(task))["output"]["text"] == "head middle tail"


@pytest.mark.slow
async def test_a_cancel_a_deadline_and_a_budget_apply_again(launch, agent, go):
    gateway = await launch(agent.settings())
    budget = {"policy": {"failure_policy": "fail_closed", "budget": {"max_cost_usd": 1}}}
    tasks = cancelled, dear, late = [
        await gateway.submit("say('x'); cancelled.wait()"),
        await gateway.submit(f"say('x'); wait_for({str(go)!r}); cost(2); cancelled.wait()", contract=budget),
        await gateway.submit("say('x'); cancelled.wait()"),
    ]
    for task in tasks:
        await until(lambda task=task: gateway.said(task["session"], "x"))
    await gateway.restart()
    go.touch()
    assert (await gateway.post(f"/v1/tasks/{cancelled['id']}/cancel"))["state"] == "cancelled"
    assert (await gateway.ended(dear))["error"]["code"] == "BUDGET_EXCEEDED"
    gateway.config["limits"]["task_secs"] = 0.1
    await gateway.restart()
    error = (await gateway.ended(late))["error"]
    assert (error["code"], error["partial_output"]["stop_reason"]) == ("DEADLINE_EXCEEDED", "cancelled")
    assert len(agent.got("session/cancel")) == 3


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR2])
@pytest.mark.slow
async def test_a_waiting_tool_call_goes_on(launch, agent, go, number):
    gateway = await launch(agent.settings(tools=["ask_human", "delegate"]))
    child = f"say('begun '); wait_for({str(go)!r}); say('done')"
    asking = await gateway.submit("say(tool('ask_human', question='Which?')['answer'])")
    parent = await gateway.submit(f"say(tool('delegate', skill='work', input={child!r})['output'])")
    question = await gateway.question()
    await until(lambda: child in agent.prompts())
    await gateway.restart(number)
    await gateway.answer(question, text="this")
    go.touch()
    assert [(await gateway.ended(one))["output"]["text"] for one in (asking, parent)] == ["this", "begun done"]
    assert (
        len((await gateway.get("/v1/questions"))["items"])
        == len(await gateway.events(parent["session"], "child_task"))
        == 1
    )
    assert len(agent.prompts()) == 3


async def test_a_keeper_that_nobody_attaches_to_ends_its_agent(launch, agent):
    gateway = await launch(agent.settings(), limits={"detached_secs": 1})
    task = await gateway.submit("say(f'{stubborn_child()} '); cancelled.wait()")
    child = int(await until(lambda: text_of(gateway, task)))
    await gateway.stop(signal.SIGKILL)
    await until(lambda: not (agent.living() or alive(child)))
    await gateway.start()
    error = (await gateway.get(f"/v1/tasks/{task['id']}"))["error"]
    assert (error["code"], error["partial_output"]["text"], len(agent.prompts())) == ("INTERRUPTED", f"{child} ", 1)


@pytest.mark.slow
async def test_a_start_stops_the_keepers_that_it_has_no_use_for(launch, agent, tmp_path):
    gateway = await launch(delegates={name: agent.settings(skills=[name]) for name in ("kept", "dropped")})
    place = {"home": gateway.folder, "LDP_GATEWAY_CONFIG": str(gateway.config_path)}
    backed_up, dropped = [await gateway.submit("say('x'); cancelled.wait()", name) for name in ("kept", "dropped")]
    await until(lambda: len(agent.prompts()) == 2)
    assert (await run_command("backup", tmp_path / "backup", **place))[0] == 0
    await gateway.submit("say('unknown to the backup'); cancelled.wait()", "kept")
    await until(lambda: len(agent.prompts()) == 3)
    await gateway.stop(signal.SIGUSR2)
    assert len(agent.living()) == 3
    assert (await run_command("restore", tmp_path / "backup", **place))[0] == 0
    del gateway.config["delegates"]["dropped"]
    await gateway.start()
    assert len(agent.living()) <= 2
    assert [(await gateway.ended(task))["error"]["code"] for task in (backed_up, dropped)] == ["INTERRUPTED"] * 2
    await until(lambda: len(agent.living()) <= 1)  # the one that took the cancel is now an idle agent
    await gateway.stop()
    assert (agent.living(), len(agent.prompts())) == ([], 3)


async def test_restart_keeps_a_turn_and_a_stop_leaves_nothing(launch, agent, go):
    gateway = await launch(agent.settings())
    first = await gateway.submit(f"say('a'); wait_for({str(go)!r}); say('b')")
    await gateway.submit("ignore_stops(); cancelled.wait()")
    await until(lambda: len(agent.prompts()) == 2)
    assert (await run_command("restart", "--config", gateway.config_path, home=gateway.folder))[0] == 0
    go.touch()
    assert (await gateway.ended(first))["output"]["text"] == "ab"
    await gateway.stop()
    assert (agent.living(), list(gateway.folder.glob("state/keepers/*"))) == ([], [])


async def test_a_command_that_is_its_own_gateway_leaves_no_keeper(tmp_path, agent):
    (programs := tmp_path / "bin").mkdir()
    ledger = agent.settings()["env"]["LEDGER"]
    (programs / "qwen").write_text(f"#!/bin/sh\nLEDGER={ledger} exec {' '.join(agent.command)}\n")
    (programs / "qwen").chmod(0o755)
    script = "cancelled.wait()"
    sending = await asyncio.create_subprocess_exec(COMMAND, "send", "qwen", script, env=bare_environment(tmp_path))
    await until(agent.prompts)
    sending.kill()
    await sending.wait()
    await until(lambda: not agent.living(), secs=20)


async def test_a_turn_that_ended_in_the_outage_is_not_overdue(launch, agent, go):
    gateway = await launch(agent.settings())
    task = await gateway.submit(f"say('a'); wait_for({str(go)!r}); say('b'); end(); open({f'{go}.done'!r}, 'w')")
    await until(lambda: gateway.said(task["session"], "a"))
    await gateway.stop(signal.SIGKILL)
    go.touch()
    await until(Path(f"{go}.done").exists)
    gateway.config["limits"]["task_secs"] = 0.1
    await gateway.start()
    assert ((await gateway.ended(task))["output"]["text"], agent.got("session/cancel")) == ("ab", [])


async def test_a_turn_that_was_told_to_stop_does_not_pass_for_complete(launch, agent):
    tripwire = {"PYTHONPATH": TRIPWIRE, "TRIPWIRE": f"after {WRITE} cancel"}
    gateway = await launch(agent.settings(permissions="deny"), env=tripwire, limits={"stall_secs": 1})
    task = await gateway.submit("ask(); cancelled.wait()")
    await gateway.exited()
    gateway.env = {}
    await gateway.start()
    assert "told the agent to stop" in (await gateway.ended(task))["error"]["message"]


async def test_an_earlier_turns_job_reaches_neither_a_rejoined_turn_nor_the_next(launch, agent, go):
    gateway = await launch(agent.settings(agent="codex"))
    first = await gateway.run("update('tool_call', toolCallId='job', kind='execute')")
    script = f"say('a'); wait_for({str(go)!r}); update('tool_call_update', toolCallId='job', rawOutput='more')"
    task = await gateway.submit(script, session=first["session"])
    await until(lambda: gateway.said(task["session"], "a"))
    await gateway.restart()
    go.touch()
    assert (await gateway.ended(task))["output"]["tool_calls"] == []
    later = await gateway.run("update('tool_call_update', toolCallId='job'); say('b')", session=task["session"])
    assert (later["output"]["tool_calls"], (await gateway.session(task))["activity"]) == ([], "busy")


async def test_a_limit_that_the_agent_waited_out_in_the_outage_fails_nothing(launch, agent, go):
    gateway = await launch(agent.settings(agent="opencode"))
    task = await gateway.submit(f"""
say('a'); wait_for({str(go)!r}); send(method='_ldp_gateway/retry', params=dict(attempt=1, secs=150, message='429'))
for _ in range(3000): update('agent_thought_chunk', content=dict(type='text', text='t'))
say('done'); end(); open({f"{go}.done"!r}, 'w')""")
    await until(lambda: gateway.said(task["session"], "a"))
    await gateway.stop(signal.SIGKILL)
    go.touch()
    await until(Path(f"{go}.done").exists)
    await gateway.start()
    assert (await gateway.ended(task))["error"] is None
