import asyncio
import json
import shlex

import acp
import psutil
import pytest

from tests.support.editor import check, editing
from tests.support.gateway import COMMAND, bare_environment
from tests.support.sessions import writing
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("peers")

ENDED = {"stopReason": "end_turn"}
ALLOW = {"outcome": "selected", "optionId": "o1"}
FORM = (
    "say(str(call('elicitation/create', mode='form', message='How many?', "
    "requestedSchema={'type': 'object', 'properties': {'n': {'type': 'integer'}}})['result']['content']))"
)
BUSY = """
update('plan', entries=[{'content': 'Do it'}])
update('available_commands_update', availableCommands=[{'name': 'compact', 'description': 'Shorter'}])
edit = [{'type': 'diff', 'path': '/a', 'newText': 'b'}, {'type': 'terminal', 'terminalId': 't'}]
update('tool_call', toolCallId='1', title='Edit', kind='odd', content=edit)
update('tool_call_update', toolCallId='1', status='completed', rawOutput='The file was updated')
update('agent_message_chunk', content={'type': 'image', 'mimeType': 'image/png', 'data': 'AAAA'})
say(os.getcwd())
#"""


async def test_a_turn_in_the_editors_folder_with_all_that_it_shows(launch, agent, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "image"}))
    async with editing(gateway) as editor:
        session = await editor.new(tmp_path, mcpServers=[{"name": "docs", "command": "x", "args": [], "env": []}])
        link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
        assert (
            await editor.prompt(session, BUSY, link, {"type": "image", "mimeType": "image/png", "data": "iVBORw0K"})
            == ENDED
        )
        assert (editor.text(), editor.text("user_message"), "docs" in editor.text("agent_thought")) == (
            str(tmp_path),
            "",
            True,
        )
        assert [one["type"] for one in editor.got("tool_call")[0]["content"]] == ["diff"]
        assert ["content" in one for one in editor.got("tool_call_update")] == [False]
        assert editor.got("plan")[0]["entries"][0]["content"] == "Do it"
        assert editor.got("available_commands_update")[-1]["availableCommands"][0]["name"] == "compact"
        assert editor.got("agent_message_chunk")[0]["content"]["data"] == "AAAA"
        assert ("file:///a" in agent.prompts()[0], "iVBORw0K" in str(agent.blocks())) == (True, True)
        editor.updates.clear()
        await editor.call("session/load", sessionId=session, cwd=str(tmp_path), mcpServers=[])
        assert [one["content"].get("data") for one in editor.got("user_message_chunk")] == [None, "iVBORw0K"]
        failed = (await editor.prompt(session, "os._exit(1)"))["error"]
        assert (failed["code"], failed["data"]["reason"]) == (-32050, "AGENT_EXITED")
        prompt = editor.start_prompt(session, "say('begun'); cancelled.wait()")
        await until(editor.text)
        editor.write(method="session/cancel", params={"sessionId": session})
        assert await editor.reply_to(prompt) == {"stopReason": "cancelled"}
        await editor.new(tmp_path)
        listed = [(await editor.call("session/list", cwd=str(folder)))["sessions"] for folder in (tmp_path, "/other")]
        assert [[one["sessionId"] for one in found] for found in listed] == [[session], []]
        editor.process.stdin.write(b"nonsense\n")
        for method, params, code in (
            ("session/load", {"sessionId": "unreal"}, -32002),
            ("session/new", {"cwd": "relative"}, -32602),
            ("session/prompt", {"sessionId": session, "prompt": 1}, -32602),
            ("session/close", {"sessionId": session}, -32601),
        ):
            assert (await editor.call(method, **params))["error"]["code"] == code
        assert editor.replies[None]["error"]["code"] == -32700


async def test_closing_the_editor_leaves_the_turn_and_loading_rejoins_its_question(host, agent, tmp_path):
    host.keep_port()
    async with editing(host) as editor:
        session = await editor.new(tmp_path)
        editor.start_prompt(session, script := "say('before '); ask()")
        await editor.answer(outcome={"outcome": "cancelled"})
    async with editing(host) as editor:
        await editor.call("session/load", sessionId=session, cwd=str(tmp_path), mcpServers=[])
        assert (editor.text("user_message"), editor.text()) == (script, "before ")
        await until(lambda: editor.requests)
        await host.restart()
        assert (await editor.answer(outcome=ALLOW))["toolCall"]["title"] == "Write notes.txt"
        await until(lambda: editor.text() == "before allow_once")
        prompt = editor.start_prompt(session, FORM)
        await editor.answer(action="accept", content={"n": "two"})
        await until(lambda: editor.requests)
        await editor.call("session/resume", sessionId=session, cwd=str(tmp_path))
        await editor.answer(action="accept", content={"n": 2})
        assert (await editor.reply_to(prompt), editor.text()[-8:], len(agent.prompts())) == (ENDED, "{'n': 2}", 2)
    async with editing(host, forms=False) as editor:
        await editor.call("session/resume", sessionId=session, cwd=str(tmp_path))
        assert (editor.text(), await editor.prompt(session, FORM), "How many?" in editor.text()) == ("", ENDED, True)
        assert "error" in await editor.prompt(session, "many")
        assert (await editor.prompt(session, "3"), editor.text()) == (ENDED, "{'n': 3}")


async def test_a_dialog_is_withdrawn_when_its_question_is_answered_elsewhere(host, tmp_path):
    async with editing(host) as editor:
        prompt = editor.start_prompt(await editor.new(tmp_path), "ask()")
        await until(lambda: editor.requests)
        await host.answer(await host.question(), decision="allow")
        assert await editor.reply_to(prompt) == ENDED
        asked, withdrawal = editor.requests
        assert (withdrawal["method"], withdrawal["params"]) == ("$/cancel_request", {"requestId": asked["id"]})


async def test_the_delegate_and_its_options_are_config_options(launch, agent, delegate, tmp_path):
    settings = agent.settings({"OFFERS": "options"}, mode="careful", modes=["plan"])
    gateway = await launch(delegates={"near": settings, "far": delegate.settings()})
    async with editing(gateway) as editor:
        session = await editor.new(tmp_path)

        async def choose(id, value):
            reply = await editor.call("session/set_config_option", sessionId=session, configId=id, value=value)
            return reply.get("error") or {one["id"]: one["currentValue"] for one in reply["configOptions"]}

        await editor.prompt(session, "say('x')")
        assert (await choose("model", "large"))["model"] == "large"
        assert (await choose("model", "huge"))["code"] == (await choose("delegate", "unreal"))["code"] == -32602
        await asyncio.gather(choose("fast", "true"), editor.call("session/set_mode", sessionId=session, modeId="plan"))
        assert editor.got("current_mode_update")[-1]["currentModeId"] == "plan"
        await editor.prompt(session, "say(str([chosen[one] for one in ('model', 'fast', 'mode')]))")
        assert editor.text() == "['large', True, 'plan']"
        await choose("effort", "high")
        await choose("model", "small")
        assert "effort has been unset" in (await editor.prompt(session, "say('x')"))["error"]["message"]
        assert await editor.prompt(session, "say('x')") == ENDED
        fresh = await editor.call("session/new", cwd=str(tmp_path), mcpServers=[])
        assert {one["id"]: one["currentValue"] for one in fresh["configOptions"]}["fast"] == "false"
        assert await choose("delegate", "far") == {"delegate": "far"}
        assert (await editor.prompt(session, "hello"), "hello" in editor.text()) == (ENDED, True)


async def test_a_caller_that_may_not_name_a_folder_works_in_a_project(studio, tmp_path):
    async with editing(studio, who="alice") as editor:
        assert "--project" in (await editor.call("session/new", cwd=str(tmp_path), mcpServers=[]))["error"]["message"]
    async with editing(studio, "work", "--project", "app", who="alice") as editor:
        used, unused = await editor.new(tmp_path), await editor.new(tmp_path)
        await editor.prompt(used, writing(a="new"))
        assert "+new" in editor.got("tool_call")[0]["content"][0]["content"]["text"]
    assert [(await studio.get(f"/v1/sessions/{one}"))["state"] for one in (used, unused)] == ["open", "closed"]


async def test_acpx_prompts_resumes_and_repeats_no_failed_turn(peers, host, agent, tmp_path):
    ours = shlex.join([COMMAND, "acp", "--url", host.url, "--token", "root-token"])

    async def acpx(*arguments):
        flags = [
            "--agent",
            ours,
            "--cwd",
            tmp_path,
            "--approve-all",
            "--format",
            "json",
            "--prompt-retries",
            "2",
            "--ttl",
            "1",
        ]
        program = [peers.NODE, peers.PEERS / "node_modules/acpx/dist/cli.js"]
        process = await asyncio.create_subprocess_exec(
            *program, *flags, *arguments, stdout=-1, env=bare_environment(tmp_path), cwd=tmp_path
        )
        lines, asked = [json.loads(line) for line in (await process.communicate())[0].splitlines()], {}
        for message in (one for one in lines if "jsonrpc" in one):
            if "method" in message:
                asked[message.get("id")] = [*asked.get(message.get("id"), []), message["method"]]
            if message.get("method") not in ("initialize", "session/new"):  # which are acpx's own
                check(message, asked[message["id"]].pop() if "result" in message else None)
        return process.returncode, json.dumps(lines)

    def has_left():
        """It stays for its `--ttl`, and can drop a prompt that comes as it leaves."""
        its = {"cwd": str(tmp_path), "exe": str(peers.NODE.resolve())}
        return all(one.info != its for one in psutil.process_iter(list(its)))

    assert (await acpx("sessions", "new"))[0] == 0
    status, said = await acpx("prompt", "ask()")
    assert (status, '"text": "allow_once"' in said) == (0, True)
    await until(has_left)
    assert (await acpx("prompt", "os._exit(1)"))[0] != 0
    assert (agent.prompts(), len((await host.get("/v1/sessions", who="root"))["items"])) == (
        ["ask()", "os._exit(1)"],
        1,
    )


async def test_the_acp_sdk_drives_a_real_agent(launch, independent_agent, tmp_path):
    gateway, seen, methods = await launch(independent_agent("codex")), [], {}
    (folder := tmp_path / "work").mkdir()

    class Client:
        async def session_update(self, session_id, update, **_):
            seen.append(update.session_update)

        async def request_permission(self, options, **_):
            once = next(one.option_id for one in options if one.kind == "allow_once")
            return acp.schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": once})

    flawed = []

    def observe(event):
        message = event.message
        if event.direction == "outgoing":
            methods.update({message.get("id"): message["method"]} if "method" in message else {})
            return
        try:
            check(message, methods.get(message.get("id")))
        except Exception as error:  # the SDK would swallow it
            flawed.append(error)
        seen.append("checked")

    command = [COMMAND, "acp", "--url", gateway.url, "--token", "root-token"]
    async with acp.spawn_agent_process(Client(), *command, env=bare_environment(tmp_path), observers=[observe]) as (
        agent,
        _,
    ):
        await agent.initialize(protocol_version=1)
        session = (await agent.new_session(cwd=str(folder), mcp_servers=[])).session_id
        answer = await agent.prompt(
            session_id=session, prompt=[{"type": "text", "text": f"[[write {folder}/made.txt]]"}]
        )
        await agent.load_session(cwd=str(folder), session_id=session, mcp_servers=[])
    assert (answer.stop_reason, (folder / "made.txt").exists(), flawed) == ("end_turn", True, [])
    assert {"checked", "tool_call", "user_message_chunk", "config_option_update"} <= set(seen)
