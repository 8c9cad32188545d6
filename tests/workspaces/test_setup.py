"""Making a worktree ready, and a repository's own settings."""

import shlex
import sys

import pytest

from tests.support.sessions import done, open_session, turn, writing
from tests.support.waiting import alive, until

FILE = ".ldp-gateway.toml"


async def output_of(gateway, session):
    return "".join(event["data"]["text"] for event in await gateway.events(session["id"], "command_output"))


async def test_submodules_copies_and_setup_come_before_the_first_turn_and_keep_no_folder(workshop, repo):
    repo.with_submodule()
    repo.git("config", "submodule.recurse", "true")
    repo.write(".gitignore", ".env\n*.local\ndeps/\n").write(".worktreeinclude", "\ufeff# ours\r\n*.local\r\n").commit()
    repo.write(".env", "KEY=1\n").write("conf/db.local", "db\n").write("deps/users.txt", "not copied")
    setup = "mkdir deps && cat lib/lib.txt .env conf/db.local >deps/all && echo one && echo two >&2 && echo $TOKEN"
    gateway = await workshop(copy=[".env"], setup=setup, env=None)
    gateway.config["projects"]["app"]["env"] = {"TOKEN": "a-long-secret"}
    await gateway.reload()
    session, path = await open_session(gateway)
    for _ in range(2):
        task = await turn(gateway, session, "say(open('deps/all').read()); open('deps/cache', 'w'); " + writing(a="a"))
        assert (task["output"]["text"], task["warnings"]) == ("library\nKEY=1\ndb\nok", [])
    assert await output_of(gateway, session) == "one\ntwo\n[redacted]\n"
    merged = await done(gateway.post(f"{path}/merge", {"commit": "m"}))
    assert (merged["kept_folder"], list(repo.of(session).path.parent.iterdir())) == (None, [])


async def test_a_copy_that_the_agent_has_changed_is_work(workshop, repo):
    repo.write(".gitignore", ".env*\n").commit().write(".env", "KEY=1").write(".env.test", "KEY=2")
    gateway = await workshop(copy=[".env*"])
    session, path = await open_session(gateway)
    await turn(gateway, session, "open('.env.test', 'a').write('0'); say('ok')")
    kept = repo.of({"workspace": {"path": (await gateway.post(f"{path}/close"))["kept_folder"]}})
    assert (kept.read(".env.test"), (kept.path / ".env").exists()) == ("KEY=20", False)


async def test_copy_cannot_leave_the_repository(workshop, repo, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/key").write_text("secret")
    repo.write(".gitignore", "link\nfolder\n").write(".worktreeinclude", "../outside/key\n").commit()
    (repo.path / "link").symlink_to(tmp_path / "outside/key")
    (repo.path / "folder").symlink_to(tmp_path / "outside")
    gateway = await workshop(copy=["link", "folder/key"])
    session, _ = await open_session(gateway)
    [warning] = (await turn(gateway, session))["warnings"]
    assert "lead out of the repository" in warning
    assert not {"link", "folder"} & {one.name for one in repo.of(session).path.iterdir()}
    gateway.config["projects"]["app"]["copy"] = ["../outside/key"]
    assert "leaves the repository" in str(await gateway.reload())
    gateway.take_errors()


async def test_a_failed_setup_is_named_with_its_output_and_tried_again(workshop, agent, tmp_path):
    gateway = await workshop(setup=f"cat {tmp_path}/needed")
    session, _ = await open_session(gateway)
    task = await gateway.run("say('ran')", session=session["id"])
    assert (task["error"]["code"], task["attempts"], agent.prompts()) == ("SETUP_FAILED", [], [])
    assert "status 1" in task["error"]["message"]
    assert "No such file" in task["error"]["message"]
    (tmp_path / "needed").touch()
    await turn(gateway, session)
    assert (await gateway.delegate())["health"] == "healthy"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
async def test_a_task_waits_for_room_to_make_its_worktree_ready(workshop, repo, agent):
    gateway = await workshop({"retry_secs": 0.2})
    session, _ = await open_session(gateway)
    folder = repo.of(session).path
    (draft := folder.parent.with_name("notes") / f"{folder.name}.new").symlink_to("/dev/full")
    error = (await gateway.run("say('ran')", session=session["id"]))["error"]
    assert (error["code"], "No space left" in error["message"], agent.prompts()) == ("WORKSPACE_FAILED", True, [])

    gateway.config["limits"]["retry_secs"] = 30
    await gateway.reload()
    task = await gateway.submit("say('ran')", session=session["id"])
    await until(lambda: any(line["task"] == task["id"] for line in gateway.logged("task_requeued")))
    draft.unlink()
    assert (await gateway.ended(task))["output"]["text"] == "ran"
    assert (await gateway.delegate())["health"] == "healthy"


@pytest.mark.parametrize("end", ["deadline", "cancel", "kill", "flood"])
async def test_a_setup_leaves_no_process_however_it_ends(workshop, tmp_path, end):
    pids, rest = tmp_path / "pids", "yes" if end == "flood" else "wait"
    setup = f"[ -e {tmp_path}/second ] && exit; sleep 100 & echo $$ $! >{pids}; {rest}"
    gateway = await workshop({"command_secs": 1 if end == "deadline" else 60, "output_bytes": 2**22}, setup=setup)
    session, _ = await open_session(gateway)
    task = await gateway.submit("say('ran')", session=session["id"])
    started = await until(lambda: pids.exists() and pids.read_text().split())
    (tmp_path / "second").touch()
    if end == "cancel":
        await gateway.post(f"/v1/tasks/{task['id']}/cancel")
    if end == "kill":
        await gateway.restart()
    ended = await gateway.ended(task)
    expected = {"deadline": "command_secs", "cancel": "cancelled", "kill": "ran", "flood": "output_bytes"}[end]
    assert expected in (ended["error"]["message"] if ended["error"] else ended["output"]["text"])
    assert not any(alive(int(pid)) for pid in started)
    assert len(await output_of(gateway, session)) < 2**20 + 2**15


async def test_a_repositorys_file_runs_nothing_until_an_operator_has_allowed_that_text(workshop, repo, tmp_path):
    ran = tmp_path / "ran"
    text = f'setup = "echo one >>{shlex.quote(str(ran))}"'
    repo.write(FILE, f"\ufeff{text}\r\n").commit()
    gateway = await workshop()
    tasks = [await gateway.submit("say('ok')", session=(await open_session(gateway))[0]["id"]) for _ in range(2)]
    question = await gateway.question()
    assert text in question["text"]
    (await gateway.answer(question, "alice", decision="allow")).refused(403, "FORBIDDEN")
    (await gateway.answer(question, "alice", option="allow")).refused(403, "FORBIDDEN")
    await gateway.restart()
    assert not ran.exists()
    await done(gateway.answer(question, decision="allow"))
    assert [(await gateway.ended(task))["state"] for task in tasks] == ["completed"] * 2

    session, path = await open_session(gateway)
    repo.of(session).write(FILE, text.replace("one", "two"))
    await turn(gateway, session)  # the base's text counts, and not the worktree's
    await done(gateway.post(f"{path}/merge", {"commit": "m"}))
    assert (await gateway.get("/v1/questions?state=open"))["items"] == []

    session, _ = await open_session(gateway)
    task = await gateway.submit("say('ok')", session=session["id"])
    await done(gateway.answer(await gateway.question(), "alice", decision="deny"))
    assert "no operator has allowed it" in (await gateway.ended(task))["warnings"][0]
    assert (await turn(gateway, session))["warnings"] == []
    assert ran.read_text() == "one\n" * 3


async def test_a_task_that_may_not_ask_goes_without_the_file_until_it_is_allowed(workshop, repo):
    repo.write(".gitignore", "ready\n").write(FILE, 'setup = "touch ready"').commit()
    gateway = await workshop()
    session, _ = await open_session(gateway)
    failed = await gateway.run("say('ok')", session=session["id"], on_question="fail")
    assert failed["error"]["code"] == "QUESTION_UNANSWERED"
    assert len((await turn(gateway, session, on_question="deny"))["warnings"]) == 1
    cancelled = await gateway.submit("say('ok')", session=(await open_session(gateway))[0]["id"])
    question = await gateway.question()
    await gateway.post(f"/v1/tasks/{cancelled['id']}/cancel")
    assert (await gateway.get(f"/v1/questions/{question['id']}"))["state"] == "withdrawn"
    other = await gateway.submit("say('ok')", session=cancelled["session"])
    await gateway.answer(await gateway.question(), decision="allow")
    await gateway.ended(other)
    assert (await turn(gateway, session, "say(str(os.path.exists('ready')))"))["output"]["text"] == "True"


@pytest.mark.parametrize(
    ("text", "warning"),
    [('setup = "false"', None), ("setup = ", "Invalid value"), ('copy = ["../x"]', "leave"), ("stup = 1", "stup")],
)
async def test_the_config_outranks_the_file_and_a_broken_one_is_only_warned_of(workshop, repo, text, warning):
    repo.write(FILE, text).commit()
    gateway = await workshop(setup="true")
    warnings = (await turn(gateway, (await open_session(gateway))[0]))["warnings"]
    assert [warning in one for one in warnings] == [True] * bool(warning)


async def test_a_copy_is_never_merged_and_an_agent_cannot_ask_for_more(workshop, repo):
    repo.write(".gitignore", ".env\n*.key\n").commit().write(".env", "KEY=1").write("deploy.key", "k")
    gateway = await workshop(copy=[".env"])
    session, path = await open_session(gateway)
    await turn(gateway, session, "open('.worktreeinclude', 'w').write('*'); say('ok')")
    await turn(gateway, fork := await gateway.post(f"{path}/fork"))
    assert not (repo.of(fork).path / "deploy.key").exists()
    repo.of(session).write(".gitignore", "dist\n")
    for one in (session, await gateway.post(f"{path}/fork")):
        refusal = await gateway.post(f"/v1/sessions/{one['id']}/merge", {"commit": "m"})
        assert (refusal["code"], refusal["files"]) == ("DIRTY_WORKTREE", [".env"])


async def test_a_setup_that_is_tried_again_does_not_claim_the_users_files(workshop, repo):
    repo.write(".gitignore", "data/\n").commit()
    gateway = await workshop(setup="cat data/seed.csv")
    session, path = await open_session(gateway)
    await gateway.run("say('ok')", session=session["id"])
    repo.of(session).write("data/seed.csv", "by hand")
    await turn(gateway, session)
    assert (await gateway.post(f"{path}/close"))["kept_folder"]


async def test_a_setup_holds_no_slot_of_the_delegate(workshop, agent):
    gateway = await workshop(only=agent.settings(max_concurrent=1), setup="echo begun; sleep 100")
    session, _ = await open_session(gateway)
    await gateway.submit("say('ok')", session=session["id"])
    await until(lambda: output_of(gateway, session))
    assert (await gateway.run("say('ok')", who="bob"))["state"] == "completed"
