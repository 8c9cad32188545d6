import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from gateway.client import Client
from tests.support.gateway import CALLERS, COMMAND, bare_environment, run_command
from tests.support.terminal import watched_pty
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


@pytest.mark.slow
async def test_commands_find_a_configured_gateway_and_its_secret(launch):
    gateway = await launch({"agent": "echo"}, callers={}, gateway={"listen": "unix:gw.sock"})
    place = {"home": gateway.folder, "LDP_GATEWAY_CONFIG": str(gateway.config_path)}
    await gateway.restart()
    assert (await run_command("send", "worker", stdin=b"\xef\xbb\xbfpiped", **place))[:2] == (0, "piped\n")
    assert "healthy" in (await run_command("delegates", **place))[1]
    await gateway.stop()
    status, _, said = await run_command("tasks", **place)
    assert (status, "no answer from a gateway" in said) == (1, True)


@pytest.mark.slow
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


async def start_command(gateway, *arguments):
    place = against(gateway)
    env = bare_environment(place.pop("home"), **place)
    return await asyncio.create_subprocess_exec(COMMAND, *arguments, env=env, stdin=-1, stdout=-1, stderr=-1)


async def test_send_streams_and_a_question_is_answered_from_another_command(host):
    send = await start_command(host, "send", "work", "say('early '); ask()")
    assert await send.stdout.readexactly(6) == b"early "
    await send.stderr.readuntil(b"answer with: ldp-gateway ")
    *command, _ = (await send.stderr.readline()).decode().split()
    assert "Write notes.txt" in (await run_command("questions", **against(host)))[1]
    assert (await run_command(*command, "allow", **against(host)))[0] == 0
    assert (await send.communicate())[0] == b"allow_once\n"
    status, _, said = await run_command(*command, "deny", **against(host))
    assert (status, "already answered by alice" in said) == (1, True)


async def test_chat_answers_inline_cancels_a_turn_and_resumes_the_latest(host):
    chat = await start_command(host, "chat")
    chat.stdin.write(b"ask()\ny\nsay('\\x1b[2Jlong'); cancelled.wait()\n")
    assert await chat.stdout.readuntil(b"long") == b"allow_once\n\\x1b[2Jlong"
    chat.send_signal(signal.SIGINT)
    out, said = await chat.communicate(b"say('after')\n")
    assert (chat.returncode, out, b"CANCELLED" in said, b"notes.txt" in said) == (0, b"\nafter\n", True, True)
    status, out, _ = await run_command("chat", "--latest", stdin=b"say('back')", **against(host))
    assert (status, "\nafter\n" in out, out.endswith("back\n")) == (0, True, True)
    assert len((await host.get("/v1/sessions"))["items"]) == 1


@pytest.mark.slow
async def test_sessions_and_usage_from_the_command_line(host):
    session = (await host.run("say('first'); cost(0.5)"))["session"]

    async def printed(*arguments):
        status, out, said = await run_command(*arguments, **against(host))
        assert status == 0, said
        return out

    child = (await printed("sessions", "fork", session, "--title", "Another way")).strip()
    assert "Another way" in await printed("sessions")
    assert "SEED" in await printed("sessions", "continue", child, "say(context)", "--seed", "SEED")
    assert "[assistant, seed]\nfirst" in await printed("sessions", "show", child)
    assert json.loads(await printed("sessions", "--json", "close", child))["state"] == "closed"
    assert json.loads((await printed("sessions", "events", child, "-f")).splitlines()[-1])["kind"] == "session_closed"
    assert [line.split()[1] for line in (await printed("sessions")).splitlines()[1:]] == ["closed", "idle"]
    assert (await printed("usage")).splitlines()[-1].split() == ["total", "-", "-", "-", "-", "0.5000"]


@pytest.mark.slow
async def test_no_stored_number_spoils_a_list(launch):
    gateway = await launch({"agent": "echo"})
    for number in ("1e999", "9" * 5000):
        assert (await run_command("send", "worker", "--json-input", number, **against(gateway)))[0] == 0
    assert (await run_command("tasks", **against(gateway)))[1].count("completed") == 2


@asynccontextmanager
async def chatting(gateway, *flags):
    """On a terminal. Gives its keyboard's descriptor, and what it has shown."""
    place = against(gateway)
    env = bare_environment(place.pop("home"), **place, TERM="xterm", PROMPT_TOOLKIT_NO_CPR="1")
    with watched_pty() as (ours, theirs, screen):
        terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        chat = await asyncio.create_subprocess_exec(COMMAND, "chat", *flags, env=env, **terminal)
        try:
            await until(lambda: b">" in screen)
            yield ours, screen
        finally:
            chat.kill()
            await chat.wait()


@pytest.mark.slow
async def test_chat_on_a_terminal_takes_long_lines_and_no_answer_that_was_typed_ahead(host, agent, tmp_path):
    async def type_at(prompt, keys):
        await until(lambda: prompt in screen)
        screen.clear()
        await asyncio.to_thread(os.write, ours, keys)

    first = f"wait_for({str(tmp_path / 'go')!r}); ask() # {'x' * 5000}"
    async with chatting(host) as (ours, screen):
        await type_at(b">", first.encode() + b"\r")
        await until(agent.prompts)
        await type_at(b"", b"y\r")
        (tmp_path / "go").touch()
        await type_at(b"allow?", b"n\r")
        await until(lambda: len(agent.prompts()) == 2)
        assert (agent.prompts(), b"reject_once" in screen) == ([first, "y"], True)


async def test_chat_offers_to_send_again_what_was_typed_behind_a_turn_that_failed(launch, agent, tmp_path):
    host = await launch(agent.settings({"OFFERS": "options"}))
    async with chatting(host) as (ours, screen):
        first = f"wait_for({str(tmp_path / 'go')!r}); fail(-32603)"
        os.write(ours, first.encode() + b"\rsay('unwanted')\r")
        await until(agent.prompts)
        os.write(ours, b"/option model=large\rsay('wanted')\rsay('last')\r")
        (tmp_path / "go").touch()
        for offer, answer in ((b"\"say('unwanted')\"", b"\r"), (b"\"say('wanted')\"", b"y\r")):
            await until(lambda offer=offer: offer in screen)
            os.write(ours, answer)
        await until(lambda: len(agent.prompts()) == 3)
        assert agent.prompts() == [first, "say('wanted')", "say('last')"]
        sent_again = (await host.get("/v1/tasks"))["items"][1]
        assert (sent_again["input"], sent_again["options"]) == ("say('wanted')", {"model": "large"})


async def test_chat_keeps_the_mode_of_a_line_that_it_could_not_send_and_asks_about_the_next(launch, agent):
    host = await launch(agent.settings({"OFFERS": "options"}, mode="careful", modes=["plan"]))
    host.keep_port()
    async with chatting(host, "--session", (await host.run("say('0')"))["session"], "--mode", "plan") as (ours, screen):
        await host.stop()
        os.write(ours, b"say('1')\rsay('2')\r")
        await until(lambda: b"\"say('2')\" all the same?" in screen)
        await host.start()
        os.write(ours, b"y\r")
        await until(lambda: len(agent.prompts()) == 2)
    last = (await host.get("/v1/tasks"))["items"][0]
    assert (last["input"], last["options"]) == ("say('2')", {"mode": "plan"})


async def test_a_session_is_exported_whole_and_its_text_stays_text(host):
    session = (await host.post("/v1/sessions", {"title": "<b>`x`</b>\n# Title", "seed": "SEED"}))["id"]
    forged = "```\n## user\n<script>\x1b"
    task = await host.run(f"say({forged!r})", session=session)
    _, out, _ = await run_command("sessions", "export", session, **against(host))
    first, *middle, last = map(json.loads, out.splitlines())
    assert (first["session"]["id"], last["task"]["id"], last["task"]["output"]["text"]) == (session, task["id"], forged)
    assert [line["event"] for line in middle] == await host.events(session)

    _, out, _ = await run_command("sessions", "export", session, "--format", "markdown", **against(host))
    parsed = MarkdownIt().parse(out)
    assert [token.content for token in parsed if token.type == "fence"][::2] == [
        "SEED\n",
        "```\n## user\n<script>\\x1b\n",
    ]
    assert [token.tag for token in parsed if token.type == "heading_open"] == ["h1", "h2", "h2", "h2"]
    assert "<code>&lt;b&gt;`x`&lt;/b&gt; # Title</code>" in MarkdownIt().render(out)


async def test_an_operator_sees_the_audit_trail_nodes_budgets_and_activity(launch, agent):
    callers = CALLERS | {"alice": CALLERS["alice"] | {"budget": {"max_cost_usd": 2}}}
    gateway = await launch(agent.settings(), callers=callers)
    task = await gateway.submit("ask(); cost(0.5)")
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(task)
    _, out, _ = await run_command("audit", "--session", task["session"], **against(gateway, "root"))
    assert [line.split()[2:6] for line in out.splitlines()[1:]] == [["root", "answer", "alice", task["session"]]]
    _, out, _ = await run_command("nodes", **against(gateway, "root"))
    [node] = [line.split() for line in out.splitlines()[1:]]
    assert (node[1], node[-2:]) == ("up", ["0", "worker"])
    async with Client(gateway.url, "root-token") as client:
        assert [(one.caller, one.spent.cost_usd) for one in await client.budgets()] == [("alice", 0.5)]
        since = datetime.now(UTC) - timedelta(minutes=5)
        assert sum(step.completed for step in await client.activity(since=since, step_secs=60)) == 1
        assert (await client.audit(caller="bob")).items == []


async def test_console_prints_a_link_that_signs_in_or_says_what_is_missing(host, tmp_path):
    status, out, _ = await run_command("console", **against(host))
    page, _, code = out.strip().partition("#code=")
    assert (status, page) == (0, f"{host.url}/console")
    token = (await host.post("/v1/sign-in", {"code": unquote(code)}, who=None))["token"]
    assert (await host.get("/v1/whoami", headers={"Authorization": f"Bearer {token}"}))["name"] == "alice"

    status, _, said = await run_command("console", home=tmp_path)
    assert (status, "ldp-gateway serve" in said) == (1, True)
    status, _, said = await run_command("console", "--url", f"unix:{tmp_path}/socket", home=tmp_path)
    assert (status, "public_url" in said) == (2, True)
