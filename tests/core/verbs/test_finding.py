"""Titles, search, order, prefixes, usage by project, and the blocking client."""

import asyncio
import inspect
import json

import pytest

from gateway.client import Client, NewAttachment, Refused, SyncClient
from tests.support import released_store
from tests.support.gateway import run_command
from tests.support.waiting import until


async def found(gateway, query, who="alice"):
    return [one["id"] for one in (await gateway.get(f"/v1/sessions?{query}", who=who))["items"]]


@pytest.fixture(params=["sqlite", "postgres"])
def start(request, launch):
    if request.param == "sqlite":
        return launch
    url = request.getfixturevalue("postgres").new_database()
    return lambda *arguments, **options: launch(*arguments, gateway={"database": url, "node": "a"}, **options)


async def test_a_large_answer_is_found_by_its_start(start, agent):
    gateway = await start(agent.settings())
    task = await gateway.run("say('a\\ntur' + 'nip ' + 'x' * 600_000)")
    assert await found(gateway, "q=turnip") == [task["session"]]


async def test_sessions_are_found_by_their_words_labels_and_activity(start, agent):
    gateway = await start(agent.settings())
    for id, script in (
        ("a", "say('The Größe of a CAFÉ')"),
        ("b", "say('fla' + 'ky test_login 登录失败')"),
        ("c", "say('the end')"),
    ):
        await gateway.post("/v1/sessions", {"id": id, "labels": {"team": id}})
        await gateway.run(script, session=id)
    await gateway.run("say('the flaky one is his')", who="bob")
    await gateway.submit("'unfinished'; cancelled.wait()", session="a")
    await gateway.call("PATCH", "/v1/sessions/c", {"title": "Renamed", "labels": ["old"]})
    searches = {
        "q=FLAKY": ["b"],
        "q=the": ["c", "a"],
        "q=cafe+the": ["a"],
        "q=cafe+flaky": [],
        "q=login": ["b"],
        "q=%E7%99%BB%E5%BD%95": ["b"],
        "q=unfinished": ["a"],
        "q=renamed": ["c"],
        "q=%27+OR+1%3D1+--": [],
        "q=the&order=activity": ["a", "c"],
        "order=activity": ["a", "c", "b"],
        "label=team": ["b", "a"],
        "label=team%3Db": ["b"],
        "label=old&q=end": ["c"],
        "prefix=b": ["b"],
    }
    assert {query: await found(gateway, query) for query in searches} == searches
    assert len(await found(gateway, "q=flaky", "root")) == 2
    for query, second in (("q=the", "a"), ("order=activity", "c")):
        cursor = (await gateway.get(f"/v1/sessions?{query}&limit=1"))["next"]
        assert await found(gateway, f"{query}&limit=1&cursor={cursor}") == [second]
    (await gateway.get("/v1/sessions?q=%3F")).refused(400, "INVALID_MESSAGE")


async def test_a_session_is_titled_by_its_first_input_unless_it_has_a_title(relay):
    async def title_after(*inputs, **fields):
        session = (await relay.post("/v1/sessions", fields))["id"]
        for input in inputs:
            await relay.run(input, session=session)
        return (await relay.get(f"/v1/sessions/{session}"))["title"]

    assert await title_after("Fix\n the \x1btest", "second") == "Fix the test"
    assert await title_after("first", title="Mine") == "Mine"
    assert await title_after("long " * 10_000) == "long " * 11 + "long…"
    assert (await relay.session(await relay.run({"prompt": "A frame"})))["title"] == "A frame"


async def test_an_older_store_can_be_searched(launch, agent, tmp_path):
    released_store.load(released_store.FOLDER / "0.1.0.sql", tmp_path / "state/gateway.db")
    gateway = await launch(
        agent.settings(), limits=released_store.LIMITS, gateway={"state_dir": str(tmp_path / "state")}
    )
    assert await until(lambda: found(gateway, "q=begun")) == [(await gateway.get("/v1/tasks/running"))["session"]]


async def test_the_command_line_takes_a_unique_prefix_and_an_options_number(host, tmp_path):
    def command(*words):
        return run_command(*words, "--url", host.url, "--token", "alice-token", home=tmp_path)

    for id in ("job", "job-1", "job-22", "job-23"):
        await host.run("say('a')", id=id)
    shown = await asyncio.gather(*(command("tasks", "show", given, "--json") for given in ("job", "job-2", "job-9")))
    assert [status for status, _, _ in shown] == [0, 2, 1]
    assert (json.loads(shown[0][1])["id"], json.loads(shown[2][1])["code"]) == ("job", "TASK_NOT_FOUND")
    assert "job-23, job-22" in shown[1][2]
    task = await host.submit("ask()")
    await command("questions", "answer", (await host.question())["id"][:4], "3")
    task = await host.ended(task)
    assert task["output"]["text"] == "reject_once"
    assert task["attempts"][0]["upstream_session"] in (await command("sessions", "show", task["session"][:8]))[2]
    assert task["session"] in (await command("sessions", "-q", "reject"))[1]


async def test_usage_splits_by_project(start, agent, repo):
    gateway = await start(agent.settings(), projects=repo.as_project)
    await gateway.run("say('a'); cost(2)", session=(await gateway.post("/v1/sessions", {"project": "app"}))["id"])
    await gateway.run("say('a'); cost(3)")
    whole, part = await gateway.get("/v1/usage"), await gateway.get("/v1/usage?project=app")
    assert (whole["cost_usd"], whole["by_project"]["app"]["cost_usd"], part["cost_usd"]) == (5, 2, 2)
    assert (await gateway.get("/v1/usage?project=app", who="bob"))["by_project"] == {}


async def test_the_blocking_client_has_every_method_of_the_other(host):
    def public(owner):
        found = inspect.getmembers(owner, inspect.isfunction)
        return {name: inspect.signature(one) for name, one in found if not name.endswith("close") and name[0] != "_"}

    def use():
        with SyncClient(host.url, "alice-token") as client:
            task = client.submit("work", "ask()", attachments=[NewAttachment.of("a.txt", b"a")])
            for event in client.events(task.session, task=task.id):
                if event.kind == "question_opened":
                    client.answer(event.data["id"], "allow")
            assert next(client.events(task.session)).seq == 1
            with pytest.raises(Refused, match="TASK_NOT_FOUND"):
                client.task("none")
            return client.result(task.id).output["text"], client.attachment(task.id, "a.txt")

    assert public(SyncClient) == public(Client)
    assert await asyncio.to_thread(use) == ("allow_once", b"a")
