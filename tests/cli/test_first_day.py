"""The wrong turns that a new user takes. Each message's advice leads back."""

import shlex

from tests.cli.test_cli import against
from tests.support.gateway import run_command


async def test_with_no_daemon_and_no_terminal_a_question_is_denied_at_once(tmp_path, agent):
    (program := tmp_path / "bin/qwen").parent.mkdir()
    program.write_text(f"#!/bin/sh\nLEDGER={agent.settings()['env']['LEDGER']} exec {shlex.join(agent.command)}\n")
    program.chmod(0o755)
    status, out, said = await run_command("send", "qwen", "ask()", home=tmp_path)
    assert (status, out, "nobody can answer" in said, "answer with" in said) == (0, "reject_once\n", True, False)


async def test_a_mistaken_skill_or_a_token_that_is_too_new_is_explained(host):
    install = "`npm install -g @agentclientprotocol/codex-acp`"
    assert install in (await host.submit("hello", skill="codex")).refused(422, "NO_DELEGATE")
    assert install in (await run_command("chat", "codex", **against(host)))[2]
    assert "npm" not in (await host.submit("hello", skill="juggle")).refused(422, "NO_DELEGATE")
    racing = await host.submit("hello", skill="codex", candidates={"delegates": ["worker"]})
    assert "`skills`" in racing.refused(422, "NO_DELEGATE")
    status, _, said = await run_command("send", "Fix the test", **against(host))
    assert (status, "'Fix the test' is taken as the skill" in said) == (2, True)

    host.config["callers"]["root"]["token"] = "new"
    host.write_config()
    status, _, said = await run_command("tasks", "--config", host.config_path, home=host.folder)
    assert (status, "restart the gateway" in said) == (2, True)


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


async def test_check_says_to_set_the_id_that_a_delegate_expects(host, tmp_path):
    (config := tmp_path / "config.toml").write_text(f'delegates.a = {{ url = "{host.url}", secret = "alice-secret" }}')
    status, out, _ = await run_command("check", "--config", config, home=tmp_path)
    assert (status, "set gateway.id" in out) == (1, True)
