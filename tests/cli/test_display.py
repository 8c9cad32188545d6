"""Retractions, subagents, attachments, work after the turn and the reach of an answer, at the command line."""

import asyncio

import pytest

from gateway.model.questions import REACH_IN_WORDS
from tests.cli.test_cli import against, start_command
from tests.doors.agent_tools.test_mcp import mcp_command, use
from tests.support.gateway import COMMAND, bare_environment, run_command
from tests.support.scripts import DRAW, LOOK, PICTURE, RETRY, RETRYING, SUBAGENT, afterwards
from tests.support.terminal import watched_pty
from tests.support.waiting import until


@pytest.fixture
async def retrying(launch, agent):
    return await launch(agent.settings(env=RETRYING))


async def test_a_pipe_gets_exactly_the_final_text_and_each_part_once_it_stands(retrying, tmp_path):
    gate = tmp_path / "go"
    rest = f"say('The ans'); {SUBAGENT}; {RETRY}; say('The answer is 42.')"
    script = f"say('I wi'); {RETRY}; say('I will look.'); {LOOK}; wait_for({str(gate)!r}); {rest}"
    send = await start_command(retrying, "send", "work", script, "--id", "t")
    early = await send.stdout.readexactly(len("I will look."))
    gate.touch()
    out, said = await send.communicate()
    final = (await retrying.get("/v1/tasks/t"))["output"]["text"]
    assert (early + out).decode() == final + "\n" == "I will look.\n\nThe answer is 42.\n"
    assert b"subagent: Found it\nsubagent's tool completed: Search\n" in said
    assert b"ignore" not in said


async def test_a_terminal_streams_a_draft_and_is_told_when_it_is_void(retrying, tmp_path):
    place, gate = against(retrying), tmp_path / "go"
    env = bare_environment(place.pop("home"), **place)
    script = f"say('The ans'); wait_for({str(gate)!r}); {RETRY}; say('The answer is 42.')"
    with watched_pty() as (_, theirs, screen):
        send = await asyncio.create_subprocess_exec(
            COMMAND, "send", "work", script, env=env, stdout=theirs, stderr=theirs
        )
        try:
            await until(lambda: b"The ans" in screen)
            gate.touch()
            await until(lambda: b"42." in screen and send.returncode is not None)
            assert screen.partition(b'ignore its text from "The ans" to here')[2].count(b"The answer is 42.") == 1
        finally:
            gate.touch()
            await send.wait()


async def test_an_attachment_is_named_with_a_command_that_gets_it(host):
    status, out, said = await run_command("send", "work", DRAW, **against(host))
    assert (status, out, "attachment-1.svg (image/svg+xml)" in said) == (0, "", True)
    advice = said.partition("with: ldp-gateway ")[2].replace("NAME > FILE", "attachment-1.svg")
    assert (await run_command(*advice.split(), **against(host)))[1].encode(errors="surrogateescape") == PICTURE


async def test_history_has_subagents_and_later_work_and_an_answer_says_how_far_it_reaches(host, tmp_path):
    task = await host.run(f"{SUBAGENT}; say('Started'); " + afterwards(tmp_path / "go", "ask()"))
    (tmp_path / "go").touch()
    question, words = await host.question(), REACH_IN_WORDS["unknown"]
    _, out, _ = await run_command("questions", "show", question["id"], **against(host))
    assert f"1. Option 0 (o0), which holds {words}\n  2. Option 1 (o1)\n" in out
    _, out, _ = await run_command("questions", "answer", question["id"], "--option", "o0", **against(host))
    assert out == f"allow, which holds {words}: Write notes.txt\n"
    _, out, _ = await run_command("sessions", "show", task["session"], **against(host))
    assert "subagent's tool completed: Search\nsubagent: Found it\nStarted\n[background]\n" in out
    assert out.endswith("allow_always\n")
    _, out, _ = await run_command("sessions", "export", task["session"], "--format", "markdown", **against(host))
    assert "### Subagent `scout`\n\n```text\nFound it\n```\n\n## `background` from `worker`" in out


async def test_an_mcp_host_learns_of_retractions_attachments_and_later_questions(retrying, tmp_path):
    one, two, three = (tmp_path / name for name in "123")
    script = f"say('The '); wait_for({str(one)!r}); say('ans'); {RETRY}; say('42'); {DRAW}; wait_for({str(two)!r}); "
    named = [{"name": "attachment-1.svg", "media_type": "image/svg+xml"}]
    async with mcp_command(retrying) as client:
        task = await retrying.submit(script + afterwards(three, "ask()"))
        await until(lambda: retrying.events(task["session"], "text"))
        after = (await use(client, "follow_task", id=task["id"], wait_secs=0))["after"]
        one.touch()
        await until(lambda: retrying.events(task["session"], "attachment"))
        progress = (await use(client, "follow_task", id=task["id"], after=after, wait_secs=0))["progress"]
        assert (progress["retracted"], progress["text"], progress["attachments"]) == ("The ", "42", named)
        two.touch()
        assert (await use(client, "follow_task", id=task["id"]))["output"]["attachments"] == named
        three.touch()
        question = await retrying.question()
        assert (await use(client, "follow_task", id=task["id"]))["open_questions"] == [question]
