"""Attachments, options, steering and the user's MCP servers, by what a real agent's model receives."""

import asyncio
import json
import sys

import pytest

from tests.support import real_agents, users_mcp_server
from tests.support.samples import attached, png
from tests.support.waiting import until

MODELS = {"codex": ("gpt-5.5", "gpt-5.5"), "claude": ("sonnet", "claude-sonnet")}
SERVERS = {
    "docs": {"command": [sys.executable, "-I", users_mcp_server.__file__], "env": {"DOCS_KEY": users_mcp_server.KEY}},
    "wiki": {"url": f"{real_agents.ORIGIN}/mcp", "headers": {"Authorization": f"Bearer {users_mcp_server.KEY}"}},
}


async def talk(gateway, **fields):
    session = (await gateway.post("/v1/sessions", fields))["id"]

    async def said(input, **more):
        task = await gateway.run(input, session=session, **more)
        assert task["state"] == "completed", task
        return task["output"]["text"]

    return session, said


@pytest.mark.parametrize("name", MODELS)
async def test_attachments_options_and_servers(launch, independent_agent, repo, name):
    rules = [{"kind": "execute", "match": "cat *", "decision": "allow"}, {"kind": "edit", "decision": "deny"}]
    settings = independent_agent(name, mcp_servers=list(SERVERS), rules=rules, permissions="allow")
    gateway = await launch(settings, mcp_servers=SERVERS, projects=repo.as_project)
    (choice, model), (session, said) = MODELS[name], await talk(gateway, project="app")
    files = [attached("shot.png", png()), attached("notes.txt", b"MARK-embedded"), attached("a.bin", b"MARK-file\0")]
    seen = await said("[[seen]]", attachments=files, options={"model": choice, "effort": "high"})
    assert (seen.startswith(f"model={model}"), seen.endswith("effort=high images=1")) == (True, True), seen
    assert await said("[[recall]]") == "marks: MARK-embedded"
    await said("[[shell cat .ldp-attachments/*/*/a.bin]]")
    assert await said("[[recall]]") == "marks: MARK-embedded MARK-file"
    assert (await gateway.get(f"/v1/sessions/{session}/diff"))["files"] == []

    await gateway.restart(reboot=True)
    assert await said("[[seen]]") == seen
    wrong = await gateway.run("[[seen]]", session=session, options={"model": "nonesuch"})
    assert (wrong["error"]["code"], choice in wrong["error"]["message"]) == ("INVALID_OPTION", True)

    session, said = await talk(gateway)  # for the models that it knows, Codex hides MCP tools behind a search
    for server in SERVERS:
        assert "Admitted with [redacted]" in await said(f"[[mcp {server}/lookup {{}}]]")
    assert users_mcp_server.KEY not in json.dumps([await gateway.events(session), gateway.log])


@pytest.mark.parametrize("name", real_agents.NAMES[:3])
async def test_a_steer_and_a_denials_reason_reach_the_model(launch, independent_agent, name, tmp_path):
    script, began, go = tmp_path / "wait", tmp_path / "began", tmp_path / "go"
    script.write_text(f"#!/bin/sh\ntouch {began}; until [ -e {go} ]; do sleep 0.1; done; sleep 1\n")
    script.chmod(0o755)
    gateway = await launch(independent_agent(name, rules=[{"match": f"{script} *", "decision": "allow"}]))
    session, said = await talk(gateway)
    task = await gateway.submit(f"[[look {script} here]]", session=session)
    await until(began.exists)
    await until(lambda: gateway.said(session, "I will look."))

    async def is_stored():
        return (await gateway.get("/v1/tasks/steer")).status == 200

    steer = {"id": "steer", "input": "MARK-steer [[recall]]"}
    steering = asyncio.create_task(gateway.post(f"/v1/tasks/{task['id']}/steer", steer))
    await until(is_stored)
    go.touch()  # only now, as Qwen fetches a steer when its command ends
    steered, text = await steering, (await gateway.ended(task))["output"]["text"]
    assert (steered["delivery"], text.endswith("marks: MARK-steer")) == ("joined", True), text

    task = await gateway.submit("[[shell touch a]]", session=session)
    await gateway.answer(await gateway.question(), decision="deny", text="MARK-reason")
    await gateway.ended(task)
    assert await said("[[recall]]") == "marks: MARK-reason MARK-steer"
    assert (await gateway.events(session, "steer"))[-1]["data"]["delivery"] == (
        "joined" if name == "claude" else "queued"
    )


@pytest.mark.parametrize("name", MODELS)
async def test_a_plan_is_made_and_carried_out_in_one_conversation(launch, independent_agent, name):
    gateway = await launch(independent_agent(name, modes=["plan"]))
    session, said = await talk(gateway)
    await said("MARK-plan [[say The plan.]]", options={"mode": "plan"})
    if name == "claude":
        asking = await gateway.submit("[[shell touch b]]", session=session)
        await gateway.answer(await gateway.question(), decision="deny")
        await gateway.ended(asking)
        leaving = await gateway.submit("[[plan]]", session=session)
        question = await gateway.question()
        assert [one["id"] for one in question["options"] if one["kind"].startswith("allow")] == ["exit-plan-default"]
        await gateway.answer(question, decision="allow")
        await gateway.ended(leaving)
        assert (await gateway.get(f"/v1/sessions/{session}"))["options"] == {"mode": "default"}
    task = await gateway.submit(
        "[[shell touch a]]", session=session, options={"mode": "read-only"} if name == "codex" else {}
    )
    await gateway.answer(await gateway.question(), decision="allow")
    assert ((await gateway.ended(task))["state"], await said("[[recall]]")) == ("completed", "marks: MARK-plan")
    assert len(list(gateway.folder.glob("work/sessions/*/a"))) == 1
