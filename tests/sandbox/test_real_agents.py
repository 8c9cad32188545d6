"""Real agents in a sandbox. The whole gateway is in a network namespace that has only the fake model."""

import json

import pytest

from tests.support import real_agents
from tests.support.gateway import COMMAND, toml
from tests.support.sandbox import IDENTITY


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", real_agents.NAMES)
async def test_it_edits_runs_a_command_and_commits(bubblewrap, independent_agent, name, repo, tmp_path):
    independent_agent(name)  # skips the test if the agents cannot run here
    env = real_agents.users_shell(name, home := tmp_path / "home")
    (home / ".gitconfig").write_text(IDENTITY)
    (home / ".netrc").write_text("canary")
    # opencode has its provider in a variable of JSON, which is not looked into.
    sandbox = {"network": [f"127.0.0.1:{real_agents.PORT}"]} if name == "opencode" else True
    agent = {"agent": name, "permissions": "allow", "sandbox": sandbox, "env": real_agents.ENVIRONMENTS[name]}
    (config := home / "config.toml").write_text(f"delegates.{name} = {toml(agent)}\nprojects = {toml(repo.as_project)}")
    command = "cat ~/.netrc >seen.txt; git add -A && git commit -m Work"
    env["LDP_GATEWAY_CONFIG"] = str(config)

    async def run(*words):
        status, out, err = await real_agents.run_isolated(*real_agents.SERVING, COMMAND, *words, "--json", env=env)
        assert status == 0, out + err
        return json.loads(out)

    session = await run("sessions", "new", "--project", "app")
    for prompt in (f"[[write {session['workspace']['path']}/a.txt]]", f"[[shell {command}]]"):
        task = await run("send", name, prompt, "--on-question", "fail", "--session", session["id"])
        assert "NETWORK_REFUSED" not in str(task) and "denied" not in str(task["output"]["warnings"])

    branch = session["workspace"]["branch"]
    shown = repo.git("show", "--name-only", "--format=%an: %s", branch).split("\n")
    assert (shown, repo.git("show", f"{branch}:seen.txt")) == (["Ada: Work", "", "a.txt", "seen.txt"], ""), task
