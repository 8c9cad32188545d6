"""The tools that agents are given, and `ldp-gateway mcp`."""

import asyncio
import json

import mcp

from tests.cli.test_cli import against
from tests.support.gateway import COMMAND, bare_environment
from tests.support.samples import attached, png
from tests.support.waiting import until

ALL_TOOLS = ["ask_human", "continue_as", "delegate"]


async def test_the_official_client_drives_an_agents_tools_and_their_credential_opens_nothing_else(launch, agent):
    gateway = await launch(agent.settings(tools=["ask_human"]), limits={"tool_wait_secs": 0.2})
    task = await gateway.submit("cancelled.wait()")
    await until(agent.prompts)
    [server] = agent.got("session/new")[0]["params"]["mcpServers"]
    env = {entry["name"]: entry["value"] for entry in server["env"]}
    async with mcp.Client(mcp.StdioServerParameters(command=server["command"], args=server["args"], env=env)) as client:

        async def ask(**arguments):
            return json.loads((await client.call_tool("ask_human", arguments)).content[0].text)

        assert [tool.name for tool in (await client.list_tools()).tools] == ["ask_human"]
        pending = await ask(question="Colour?", options=["red", "blue"])
        assert (pending["status"], await ask(question="Colour?")) == ("pending", pending)
        question, [credential] = await gateway.question(), env.values()
        as_agent = {"who": None, "headers": {"Authorization": f"Bearer {credential}"}}
        (await gateway.post(f"/v1/questions/{question['id']}/answer", {"text": "red"}, **as_agent)).refused(
            401, "UNAUTHENTICATED"
        )
        (await gateway.answer(question, text="green")).refused(422, "INVALID_ANSWER")
        await gateway.answer(question, text="blue")
        assert (await ask(question_id=pending["question_id"]))["answer"] == "blue"
        assert (await client.call_tool("delegate", {"skill": "work", "input": "x"})).is_error
        await gateway.post(f"/v1/tasks/{task['id']}/cancel")
        assert (await client.call_tool("ask_human", {"question": "Still there?"})).is_error
    reader, writer = await asyncio.open_unix_connection(server["args"][-1])
    writer.write(credential[:-1].encode() + b'x\n{"id": 1, "method": "tools/list"}\n')
    assert await reader.read() == b""
    writer.close()


async def test_an_agent_has_no_tools_unless_it_is_given_them_and_a_title_permits_nothing(launch, agent):
    gateway = await launch(
        delegates={"plain": agent.settings(), "tooled": agent.settings(tools=["ask_human"], permissions="deny")}
    )
    await gateway.run("say('a')", delegate="plain")
    assert agent.got("session/new")[0]["params"]["mcpServers"] == []
    posing = {"toolCallId": "t", "title": "mcp__ldp_gateway__ask_human", "rawInput": {"server": "ldp_gateway"}}
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    script = f"say(str(call('session/request_permission', toolCall={posing}, options={options})))"
    assert "reject_once" in (await gateway.run(script, delegate="tooled"))["output"]["text"]


async def test_continue_as_goes_on_in_a_fresh_frame_and_cannot_do_so_for_ever(launch, agent):
    gateway = await launch(agent.settings(tools=ALL_TOOLS), limits={"continuations": 2})
    again = "say(context + str(tool('continue_as', seed='SEED', input=prompt)))"
    first = await gateway.run(again)

    async def all_ended():
        tasks = (await gateway.get(f"/v1/tasks?session={first['session']}"))["items"]
        return all(task["ended_at"] for task in tasks) and tasks

    last, second, _ = await until(all_ended)
    assert (last["frame"], second["origin"]["task"], "SEED" in second["output"]["text"]) == (2, first["id"], True)
    assert "LOOP_DETECTED" in last["output"]["text"]


async def test_a_continuation_has_come_through_the_same_gateways(launch, agent, in_front_of):
    front = await in_front_of(back := await launch(agent.settings(tools=ALL_TOOLS)))
    await front.run("say(str(tool('continue_as', seed='SEED', input='pass')))")
    assert [task["hops"] for task in (await back.get("/v1/tasks"))["items"]] == [["ldp:delegate:alice"]] * 2


async def test_delegate_runs_a_child_and_counts_toward_depth(launch, agent):
    gateway = await launch(agent.settings(tools=ALL_TOOLS, context="caller"), limits={"delegation_depth": 2})
    deeper = "r = tool('delegate', skill='work', input=prompt); say(r if type(r) is str else '>' + r['output'])"
    assert (await gateway.run(deeper))["output"]["text"].startswith(">>LOOP_DETECTED")
    assert [task["origin"] and task["origin"]["depth"] for task in (await gateway.get("/v1/tasks"))["items"]] == [
        2,
        1,
        None,
    ]


async def test_a_child_is_cancelled_with_its_parent_and_never_waits_for_its_parents_process(launch, agent):
    gateway = await launch(agent.settings(tools=ALL_TOOLS), limits={"agent_processes": 2, "tool_wait_secs": 0.2})
    child_script = "say(tool('delegate', skill='work', input='pass')); cancelled.wait()"
    parent = await gateway.submit(
        f"say(tool('delegate', skill='work', input={child_script!r})['status']); cancelled.wait()"
    )
    await until(lambda: gateway.said(parent["session"], "pending"))
    child = (await gateway.get("/v1/tasks"))["items"][0]
    await until(lambda: gateway.said(child["session"], "agent_processes"))
    await gateway.post(f"/v1/tasks/{parent['id']}/cancel")
    assert (await gateway.ended(child))["state"] == "cancelled"


def mcp_command(gateway, *flags):
    place = against(gateway)
    env = bare_environment(place.pop("home"), **place)
    return mcp.Client(mcp.StdioServerParameters(command=COMMAND, args=["mcp", *flags], env=env))


async def use(client, name, **arguments):
    answer = await client.call_tool(name, arguments)
    assert not answer.is_error, answer
    return json.loads(answer.content[0].text)


async def test_an_mcp_host_hands_over_follows_cancels_and_reads_but_cannot_answer_or_merge(studio):
    async with mcp_command(studio) as client:
        offered = {tool.name for tool in (await client.list_tools()).tools}
        assert {"submit_task", "follow_task", "cancel_task", "read_diff"} <= offered
        assert not {"answer_question", "merge_session"} & offered
        assert (await use(client, "list_delegates"))[0]["skills"] == ["work"]
        order = {
            "skill": "work",
            "input": "open('a.txt', 'w').close(); say('so far'); ask()",
            "project": "app",
            "id": "t",
        }
        task = await use(client, "submit_task", **order, wait_secs=0)
        assert (await use(client, "submit_task", **order, wait_secs=0))["session"] == task["session"]
        question = await studio.question()
        followed = await use(client, "follow_task", id="t", wait_secs=0)
        assert (followed["progress"]["text"], followed["open_questions"]) == ("so far", [question])
        assert (await use(client, "follow_task", id="t", after=followed["after"], wait_secs=0))["progress"][
            "text"
        ] == ""
        assert (await use(client, "read_diff", session=task["session"]))["files"] == ["a.txt"]
        assert (await use(client, "cancel_task", id="t"))["state"] == "cancelled"
        assert "TASK_NOT_FOUND" in (await client.call_tool("follow_task", {"id": "none"})).content[0].text


async def test_an_mcp_host_is_told_how_to_repeat_a_task_whose_answer_was_lost(host, agent, tmp_path):
    host.keep_port()
    order = {"skill": "work", "input": f"wait_for({str(tmp_path / 'go')!r}); say('once')"}
    async with mcp_command(host) as client:
        lost = asyncio.create_task(client.call_tool("submit_task", order))
        await until(agent.prompts)
        await host.stop(9)
        id = (await lost).content[0].text.split('"')[-2]
        await host.start()
        (tmp_path / "go").touch()
        assert ((await use(client, "submit_task", **order, id=id))["output"]["text"], len(agent.prompts())) == (
            "once",
            1,
        )


async def test_an_mcp_host_attaches_steers_finds_and_closes(launch, agent, repo, tmp_path):
    gateway = await launch(agent.settings({"OFFERS": "steering"}), projects=repo.as_project)
    (notes := tmp_path / "notes.txt").write_text("Notes")
    async with mcp_command(gateway, "--attach-from", str(tmp_path)) as client:
        assert (await use(client, "list_projects"))["projects"] == ["app"]
        order = {"skill": "work", "input": "say('before'); say(' ' + steers.get())", "project": "app", "wait_secs": 0}
        for wrong, said in (
            ({"files": [str(tmp_path / "none")]}, "not a regular file"),
            ({"files": [__file__]}, "--attach-from"),
            ({"attachments": [{"name": "a", "data": "@"}]}, "not base64"),
        ):
            refusal = await client.call_tool("submit_task", order | wrong)
            assert (refusal.is_error, said in refusal.content[0].text, repo.branches()) == (True, True, ["main"])
        task = await use(client, "submit_task", **order, files=[str(notes)], attachments=[attached("a.png", png())])
        await until(lambda: gateway.said(task["session"], "before"))
        assert (await use(client, "steer_task", id=task["id"], input="turnip"))["delivery"] == "joined"
        assert (await use(client, "follow_task", id=task["id"]))["output"]["text"] == "before turnip"
        assert [one["name"] for one in (await gateway.ended(task | {"caller": "alice"}))["attachments"]] == [
            "notes.txt",
            "a.png",
        ]
        assert [one["id"] for one in (await use(client, "list_sessions", q="turnip"))["items"]] == [task["session"]]
        assert (await use(client, "list_sessions", q="parsnip"))["items"] == []
        assert (await use(client, "close_session", session=task["session"]))["state"] == "closed"


async def test_answering_and_merging_can_be_turned_on(studio, repo):
    async with mcp_command(studio, "--allow-answers", "--allow-merge") as client:
        task = await use(
            client, "submit_task", skill="work", input="ask(); open('a.txt', 'w').close()", project="app", wait_secs=0
        )
        await use(client, "answer_question", id=(await studio.question())["id"], decision="allow")
        assert (await use(client, "follow_task", id=task["id"]))["output"]["text"] == "allow_once"
        diff = await use(client, "read_diff", session=task["session"])
        await use(client, "merge_session", session=task["session"], revision=diff["revision"], commit="Add a")
    assert repo.read("a.txt") == ""
