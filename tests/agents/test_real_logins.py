"""Real agents from a user's shell, with no config or with the one that `init` writes."""

import json
import sys

import pytest

from tests.support import behind_proxy, real_agents
from tests.support.gateway import COMMAND
from tests.support.real_agents import SERVING

KEYS = {"claude": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}
KEYS |= dict.fromkeys(("codex", "qwen", "opencode"), "OPENAI_API_KEY")


@pytest.fixture
def shell(independent_agent, name, tmp_path):
    independent_agent(name)  # skips the test if the agents cannot run here
    return real_agents.users_shell(name, tmp_path / "home")


async def command(env, *arguments):
    status, out, err = await real_agents.run_isolated(*arguments, env=env)
    return status, out + err


async def send(env, name, *wrapper):
    """With no config, `send` is its own gateway. With one, it needs the wrapper `SERVING`."""
    return await command(env, *wrapper, COMMAND, "send", name, "[[say It works.]]")


async def assert_answers(env, name, *wrapper):
    status, said = await send(env, name, *wrapper)
    assert (status, said.partition("\n")[0]) == (0, "It works."), said


@pytest.mark.parametrize("name", real_agents.NAMES)
async def test_with_no_config_it_has_the_users_key_proxy_and_certificates(shell, name, tmp_path):
    settings = tmp_path / "home/.codex/config.toml"
    settings.write_text(settings.read_text().replace(real_agents.ORIGIN, behind_proxy.ORIGIN))
    env = {key: value.replace(real_agents.ORIGIN, behind_proxy.ORIGIN) for key, value in shell.items()}
    await assert_answers(env, name, sys.executable, "-I", behind_proxy.__file__, tmp_path)


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_stored_login_is_found_in_the_folder_that_the_user_chose(shell, name, tmp_path):
    del shell[KEYS[name]]
    status, said = await send(shell, name)
    assert status
    assert "AGENT_AUTH_REQUIRED" in said
    assert f"set {'CODEX_API_KEY' if name == 'codex' else KEYS[name]} in the gateway's environment" in said

    folder = (tmp_path / "home/.codex").rename(tmp_path / "elsewhere")
    if name == "codex":
        variable, file, login = "CODEX_HOME", "auth.json", {"OPENAI_API_KEY": "dummy"}
    else:
        token = {"accessToken": "dummy", "expiresAt": 2**42, "scopes": ["user:inference"]}
        variable, file, login = "CLAUDE_CONFIG_DIR", ".credentials.json", {"claudeAiOauth": token}
    (folder / file).write_text(json.dumps(login))
    await assert_answers(shell | {variable: str(folder)}, name)


@pytest.mark.parametrize(("name", "is_bare"), [*((name, False) for name in real_agents.QUICK), ("codex", True)])
async def test_the_advice_on_a_refused_key_works(shell, name, is_bare, tmp_path):
    shell["LDP_GATEWAY_CONFIG"] = str(config := tmp_path / "config.toml")
    assert (await command(shell, COMMAND, "init"))[0] == 0
    if is_bare:
        config.write_text(config.read_text().replace("sandbox = true", "sandbox = false"))
    status, said = await send(shell | {KEYS[name]: "revoked-key"}, name, *SERVING)
    assert status
    assert "AGENT_AUTH_REQUIRED" in said
    assert f"check the key in {KEYS[name]}" in said
    if name == "codex":
        assert "run `codex-acp cli logout`" in said
        stored = [path.read_text() for path in tmp_path.glob("home/.codex/auth.json")]
        assert ("revoked-key" in "".join(stored)) is is_bare  # a sandbox cannot make a login
        await real_agents.run_isolated(tmp_path / "home/bin/codex-acp", "cli", "logout", env=shell)
    await assert_answers(shell, name, *SERVING)


@pytest.mark.parametrize("name", [name for name in real_agents.QUICK if name != "opencode"])
async def test_the_advice_of_check_works(shell, name, tmp_path):
    def configure(passed):
        config.write_text(f'[delegates.{name}]\nagent = "{name}"\npass_env = {json.dumps(passed)}\n')

    shell["LDP_GATEWAY_CONFIG"] = str(config := tmp_path / "config.toml")
    configure(others := [key for key in real_agents.ENVIRONMENTS[name] if key != KEYS[name]])
    # Claude opens a session without a login, so only a task can tell.
    status, said = await (send(shell, name, *SERVING) if name == "claude" else command(shell, COMMAND, "check"))
    assert status
    assert f'adding "{KEYS[name]}" to delegates.{name}.pass_env' in said
    configure([*others, KEYS[name]])
    await assert_answers(shell, name, *SERVING)
