"""Spare agents, started before a conversation needs one."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.gateway import GatewayProcess, run_command
from tests.support.waiting import alive, until

pytestmark = pytest.mark.slow

WHERE = "say(json.dumps([os.getpid(), os.getcwd(), os.listdir()])); open('mine', 'w').close()"


async def ready(gateway, count):
    await until(lambda: len(gateway.logged("spare_ready")) >= count)


async def where(gateway, **fields):
    """The process that ran a task, its folder, and the files that it found there."""
    task = await gateway.run(WHERE, **fields)
    assert (task["state"], task["warnings"]) == ("completed", [])
    return task, *json.loads(task["output"]["text"])


def folders(gateway):
    return sorted((gateway.folder / "work/sessions").iterdir())


@pytest.mark.parametrize("context", ["session", "caller", "task"])
async def test_each_conversation_gets_a_spare_and_a_folder_of_its_own(launch, agent, context):
    gateway = await launch(agent.settings(warm=2, mode="careful", context=context))
    await ready(gateway, 2)
    spares = agent.pids()
    _, first, alices, _ = await where(gateway)
    _, second, bobs, found = await where(gateway, who="bob")
    assert ([first, second], found) == (spares, [])
    for pid, folder in ((first, alices), (second, bobs)):
        assert [one["params"]["cwd"] for one in agent.got("session/new") if one["pid"] == pid] == [folder]
        assert [one["params"]["modeId"] for one in agent.got("session/set_mode") if one["pid"] == pid] == ["careful"]
    await ready(gateway, 4)
    assert len(agent.pids()) == 4


async def test_a_conversation_is_reopened_in_the_folder_of_its_spare(launch, agent):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, warm=1))
    await ready(gateway, 1)
    task, _, folder, _ = await where(gateway)
    await gateway.restart()
    await ready(gateway, 1)
    spare = agent.pids()[-1]
    _, pid, again, found = await where(gateway, session=task["session"])
    assert (again, found, agent.got("session/resume")[0]["params"]["cwd"]) == (folder, ["mine"], folder)
    assert pid != spare
    assert alive(spare)


async def test_with_a_cwd_a_spare_also_reopens_a_conversation(launch, agent, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "resume"}, warm=1, cwd=str(tmp_path)))
    await ready(gateway, 1)
    first, *_ = await where(gateway)
    await gateway.restart()
    await ready(gateway, 1)
    spare = agent.pids()[-1]
    second, pid, folder, _ = await where(gateway, session=first["session"])
    assert (pid, Path(folder)) == (spare, tmp_path)
    assert second["attempts"][0]["upstream_session"] == first["attempts"][0]["upstream_session"]


async def test_a_workspace_gets_an_agent_that_was_started_in_it(launch, agent, repo):
    gateway = await launch(agent.settings(warm=1), projects=repo.as_project)
    await ready(gateway, 1)
    session = await gateway.post("/v1/sessions", {"project": "app"})
    _, pid, folder, _ = await where(gateway, session=session["id"])
    assert (folder, agent.living()[1:]) == (session["workspace"]["path"], [pid])


@pytest.mark.parametrize("given_by", ["delegate", "preset"])
async def test_a_spare_is_given_the_tools_of_its_conversation(launch, agent, given_by):
    tools = {"tools": ["ask_human"]}
    settings = agent.settings(warm=1, **(tools if given_by == "delegate" else {}))
    gateway = await launch(settings, presets={"asking": tools if given_by == "preset" else {}})
    await ready(gateway, 1)
    session = (await gateway.post("/v1/sessions", {"preset": "asking"}))["id"]
    task = await gateway.submit("say(tool('ask_human', question='Who?')['answer'])", session=session)
    await gateway.answer(await gateway.question(), text="me")
    assert (await gateway.ended(task))["output"]["text"] == "me"
    assert agent.got("session/prompt")[0]["pid"] == agent.pids()[0]


async def test_a_task_waits_for_a_spare_that_is_still_starting(launch, agent, tmp_path):
    settings = agent.settings({"ON_NEW": f"wait_for({str(tmp_path / 'go')!r})"}, warm=1)
    gateway = await launch(settings, limits={"agent_processes": 1})
    await until(lambda: agent.got("session/new"))
    task = await gateway.submit("say('a')")
    await until(lambda: any(folder.is_symlink() for folder in folders(gateway)))
    (tmp_path / "go").touch()
    assert (await gateway.ended(task))["output"]["text"] == "a"
    assert len(agent.pids()) == 1


async def test_spares_keep_to_the_limit_and_give_way_before_idle_agents(launch, agent):
    delegates = {"warm": agent.settings(warm=5, skills=["other"]), "cold": agent.settings()}
    gateway = await launch(delegates=delegates, limits={"agent_processes": 2})
    await ready(gateway, 2)
    pids = [(await where(gateway))[1] for _ in range(2)]
    assert (agent.living(), len(agent.pids())) == (pids, 4)
    assert not gateway.logged("spare_failed")


@pytest.mark.parametrize("loss", ["process", "folder"])
async def test_a_lost_spare_fails_no_task_and_is_replaced(launch, agent, loss):
    gateway = await launch(agent.settings(warm=1))
    await ready(gateway, 1)
    [spare] = agent.pids()
    if loss == "process":
        os.kill(spare, signal.SIGKILL)
        await until(lambda: gateway.logged("spare_failed"))
    else:
        shutil.rmtree(gateway.folder / "work")
    assert (await where(gateway))[1] != spare
    await ready(gateway, 2)


async def test_a_spare_that_refuses_a_second_session_fails_no_task(launch, agent):
    settings = agent.settings({"ON_NEW": "state.get('used') and fail(-32603); state['used'] = True"}, warm=1)
    gateway = await launch(settings, presets={"asking": {"tools": ["ask_human"]}})
    await ready(gateway, 1)
    _, pid, *_ = await where(gateway, session=(await gateway.post("/v1/sessions", {"preset": "asking"}))["id"])
    assert (pid != agent.pids()[0], len(gateway.logged("spare_unusable"))) == (True, 1)


async def test_an_agent_that_cannot_start_is_tried_less_and_less_often(launch, agent, tmp_path):
    script = f"os.path.exists({str(tmp_path / 'login')!r}) or fail(-32000)"
    gateway = await launch(agent.settings({"ON_NEW": script}, warm=3))
    await until(lambda: len(gateway.logged("spare_failed")) >= 2)
    (tmp_path / "login").touch()
    failures = gateway.logged("spare_failed")[:2]
    assert [(one["retry_secs"], "needs a login" in one["problem"]) for one in failures] == [(1, True), (2, True)]
    await where(gateway)
    await ready(gateway, 1)


async def test_an_old_spare_is_renewed(launch, agent):
    gateway = await launch(agent.settings(warm=1, idle_secs=0.2))
    await ready(gateway, 2)
    await until(lambda: not alive(agent.pids()[0]))
    assert not gateway.logged("spare_failed")


async def test_a_reload_drops_the_spares_of_a_changed_or_removed_delegate(launch, agent):
    gateway = await launch(delegates={"worker": agent.settings(warm=1), "other": agent.settings(skills=["other"])})
    await ready(gateway, 1)
    await gateway.reload()
    assert (await where(gateway))[1] == agent.pids()[0]
    await ready(gateway, 2)
    old = agent.pids()[1]

    gateway.config["delegates"]["worker"]["env"]["GIVEN"] = "new"
    await gateway.reload()
    await ready(gateway, 3)
    assert (await gateway.run("say(os.environ['GIVEN'])"))["output"]["text"] == "new"
    await until(lambda: not alive(old))

    await ready(gateway, 4)
    await gateway.submit("cancelled.wait()", session=(await gateway.get("/v1/sessions"))["items"][0]["id"])
    await until(lambda: len(agent.prompts()) == 3)
    del gateway.config["delegates"]["worker"]
    await gateway.reload()
    await until(lambda: not alive(agent.pids()[3]))
    assert alive(agent.pids()[2])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_no_spare_and_no_folder_of_one_is_left(launch, agent, number):
    gateway = await launch(agent.settings({"ON_NEW": "open('settings', 'w').close()"}, warm=2))
    await ready(gateway, 2)
    assert len(folders(gateway)) == 2
    await gateway.stop(number)
    if number == signal.SIGKILL:
        await until(lambda: not agent.living())
        gateway.config["delegates"]["worker"]["warm"] = 0
        await gateway.start()
    assert (agent.living(), folders(gateway)) == ([], [])


async def test_retention_removes_the_empty_folder_of_a_used_spare(launch, agent):
    gateway = await launch(agent.settings(warm=1), limits={"retention_days": 1e-6, "agent_processes": 1})
    await ready(gateway, 1)
    task = await gateway.run("say('a')")
    used = folders(gateway)
    await gateway.post(f"/v1/sessions/{task['session']}/close", {})
    assert len(used) == 2
    await until(lambda: not any(map(os.path.lexists, used)))


async def test_check_starts_no_spare(agent, tmp_path):
    unstarted = GatewayProcess(tmp_path, {"worker": agent.settings(warm=2)}, callers={})
    unstarted.write_config()
    await unstarted.http.close()
    status, out, err = await run_command("check", home=tmp_path, LDP_GATEWAY_CONFIG=str(unstarted.config_path))
    assert (status, len(agent.pids())) == (0, 1), out + err
