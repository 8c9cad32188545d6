import asyncio
import json
import signal

from tests.support.gateway import COMMAND, bare_environment, free_port, run_command
from tests.support.waiting import until


def against(gateway, who="alice"):
    return {"home": gateway.folder, "LDP_GATEWAY_URL": gateway.url, "LDP_GATEWAY_TOKEN": f"{who}-token"}


async def test_a_first_task_needs_no_config_key_or_server(tmp_path):
    sends = await asyncio.gather(*(run_command("send", "echo", word, home=tmp_path) for word in ("one", "two")))
    assert [(status, out) for status, out, _ in sends] == [(0, "one\n"), (0, "two\n")]
    _, out, _ = await run_command("tasks", "--json", home=tmp_path)
    assert {task["input"] for task in json.loads(out)["items"]} == {"one", "two"}
    [secret] = tmp_path.rglob("local.secret")
    assert secret.stat().st_mode & 0o777 == 0o600


async def test_commands_find_a_configured_gateway_and_its_secret(launch):
    gateway = await launch({"agent": "echo"}, callers={}, gateway={"listen": "unix:gw.sock"})
    place = {"home": gateway.folder, "LDP_GATEWAY_CONFIG": str(gateway.config_path)}
    await gateway.restart()
    assert (await run_command("send", "worker", stdin=b"\xef\xbb\xbfpiped", **place))[:2] == (0, "piped\n")
    assert "healthy" in (await run_command("delegates", **place))[1]
    await gateway.stop()
    status, _, said = await run_command("tasks", **place)
    assert (status, "no answer from a gateway" in said) == (1, True)


async def test_exit_codes_tell_failed_work_from_bad_usage(host):
    status, out, said = await run_command("send", "work", "say('no'); end('refusal')", "--id", "t", **against(host))
    assert (status, out, "AGENT_REFUSED" in said) == (1, "no\n", True)
    status, out, _ = await run_command("tasks", "show", "t", "--json", **against(host))
    assert (status, json.loads(out)["state"]) == (1, "failed")
    assert (await run_command("send", "work", "{", "--json-input", **against(host)))[0] == 2
    assert (await run_command("tasks", **against(host, "stranger")))[0] == 2
    host.config_path.write_text("[gateway]\nlisen = 1")
    status, _, said = await run_command("serve", "--config", host.config_path, home=host.folder)
    assert (status, said.count("\n")) == (2, 1)


async def test_a_port_in_use_is_one_clear_line(relay, tmp_path):
    (tmp_path / "c.toml").write_text(f'[gateway]\nlisten = "{relay.url.removeprefix("http://")}"')
    status, _, said = await run_command("serve", "--config", "c.toml", home=tmp_path)
    assert (status, said.count("\n"), "in use" in said) == (2, 1, True)
    assert (await run_command("tasks", "--url", f"127.0.0.1:{free_port()}", home=tmp_path))[0] == 1


async def test_an_agents_terminal_escapes_are_shown_as_text(host):
    _, out, _ = await run_command("send", "work", r"say('\x1b]0;title\x07\x9b2J')", **against(host))
    assert out == r"\x1b]0;title\x07\x9b2J" + "\n"


async def test_ctrl_c_cancels_the_task(host, agent):
    place = against(host)
    env = bare_environment(place.pop("home"), **place)
    send = await asyncio.create_subprocess_exec(COMMAND, "send", "work", "cancelled.wait()", "--id", "t", env=env)
    await until(agent.prompts)
    send.send_signal(signal.SIGINT)
    assert await send.wait() == 1
    assert (await host.get("/v1/tasks/t"))["state"] == "cancelled"
