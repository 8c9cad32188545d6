"""The wrong turns that a new user takes. Each message's advice leads back."""

import asyncio
import json
import re
import shlex

import pytest

from tests.cli.test_cli import against
from tests.support.gateway import COMMAND, bare_environment, free_port, run_command


def put_on_path(home, name, agent):
    (program := home / "bin" / name).parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\nLEDGER={agent.settings()['env']['LEDGER']} exec {shlex.join(agent.command)}\n")
    program.chmod(0o755)


@pytest.mark.parametrize(("words", "stdin"), [(["send", "qwen", "ask()"], b""), (["chat", "qwen"], b"ask()\n")])
async def test_with_no_daemon_and_no_terminal_a_question_is_denied_at_once(tmp_path, agent, words, stdin):
    put_on_path(tmp_path, "qwen", agent)
    status, out, said = await run_command(*words, stdin=stdin, home=tmp_path)
    assert (status, out, "nobody can answer" in said, "answer with" in said) == (0, "reject_once\n", True, False)


async def test_a_mistaken_skill_is_explained(host):
    for words in (["send", "codex", "hello"], ["chat", "codex"]):
        assert "`npm install -g @agentclientprotocol/codex-acp`" in (await run_command(*words, **against(host)))[2]
    assert "npm" not in (await host.submit("hello", skill="juggle")).refused(422, "NO_DELEGATE")
    status, _, said = await run_command("send", "Fix the test", **against(host))
    assert (status, "'Fix the test' is taken as the skill" in said) == (2, True)


async def test_an_agent_that_will_not_see_the_repository_is_pointed_out(studio, repo):
    for flags in ([], ["--project", "app"]):
        status, _, said = await run_command("send", "work", "say('a')", *flags, cwd=repo.path, **against(studio))
        assert (status, "will not see" in said, "sessions close" in said) == (0, not flags, bool(flags))


async def test_a_closed_session_is_refused_as_closed_and_not_for_its_checks(workshop):
    gateway = await workshop(checks={"test": "true"})
    id = (await gateway.post("/v1/sessions", {"project": "app"}))["id"]
    await gateway.post(f"/v1/sessions/{id}/close", {})
    refusal = await gateway.submit("say('a')", session=id, verify={})
    assert "sessions resume" in refusal.refused(410, "SESSION_EXPIRED")
    await gateway.post(f"/v1/sessions/{id}/resume", {})
    assert (await gateway.run("say('a')", session=id, verify={}))["checks"][0]["passed"]

    for who, is_advised in (("root", True), ("alice", False)):
        refusal = await gateway.post("/v1/sessions", {"project": "new"}, who=who)
        assert ("reload" in refusal.refused(404, "PROJECT_NOT_FOUND")) == is_advised


@pytest.mark.slow
async def test_init_beside_a_running_gateway_says_to_restart_it(tmp_path):
    listen = {"LDP_GATEWAY_LISTEN": f"127.0.0.1:{free_port()}"}
    daemon = await asyncio.create_subprocess_exec(COMMAND, "serve", stderr=-1, env=bare_environment(tmp_path, **listen))
    try:
        while json.loads(await daemon.stderr.readline())["event"] != "ready":
            pass
        _, _, said = await run_command("init", home=tmp_path)
        assert "restart the gateway" in (await run_command("tasks", home=tmp_path))[2]
        assert (await run_command(re.search(r"next: `ldp-gateway (\w+)`", said)[1], home=tmp_path))[0] == 0
        assert (await run_command("tasks", home=tmp_path))[0] == 0
    finally:
        daemon.terminate()
        await daemon.communicate()
