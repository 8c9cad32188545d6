"""Each turn's diff, reverting, forking from a turn, and updating."""

import shutil
import signal
import subprocess

import aiohttp
import pytest

from tests.support.repository import Repository
from tests.support.sessions import done, kill_at, open_session, turn, writing
from tests.support.waiting import until

TELL = "say(context or 'nothing')"


def texts(tree):
    return {path.stem: path.read_text() for path in tree.path.glob("[a-c].txt")}


async def test_each_turn_has_its_diff_and_git_shows_nothing_of_it(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write("staged.txt", "s")
    tree.git("add", "staged.txt")
    log = repo.git("log", "--all", "--oneline")
    first, second = await turn(studio, session, writing(a="1\n")), await turn(studio, session, writing(a="2\n", b="b"))
    assert tree.git("status", "--short").split("\n") == ["A  staged.txt", "?? a.txt", "?? b.txt"]
    assert repo.git("log", "--all", "--oneline") == log
    whole = await studio.get(f"{path}/diff")
    await done(studio.post(f"{path}/merge", {"commit": "m"}))
    repo.write("later.txt", "l").commit().git("gc", "--quiet", "--prune=now")
    one, two = [await studio.get(f"{path}/diff?task={task['id']}") for task in (first, second)]
    assert (one["files"], two["files"], "-1\n+2\n" in two["patch"]) == (["a.txt"], ["a.txt", "b.txt"], True)
    assert await studio.get(f"{path}/diff") == whole | {"behind": None}  # which only an open worktree can be
    (await studio.get(f"/v1/sessions/{(await open_session(studio))[0]['id']}/diff?task={first['id']}")).refused(
        404, "TASK_NOT_FOUND"
    )


async def test_a_revert_can_be_undone_and_the_agent_hears_of_each_once(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write(".gitignore", "*.local\n")
    await turn(studio, session, writing(a="1"))
    second = await turn(studio, session, writing(a="2", b="b"))
    tree.commit().write("c.txt", "by hand").write("mine.local", "ignored")
    reverted = await done(studio.post(f"{path}/revert", {"task": second["id"]}))
    assert (texts(tree), tree.read("mine.local")) == ({"a": "1"}, "ignored")
    assert (await studio.post(f"{path}/revert", {"task": second["id"]}))["last_reset"] == reverted["last_reset"]
    told = (await turn(studio, session, TELL))["output"]["text"]
    assert ("reverted" in told, "a.txt, b.txt, c.txt" in told) == (True, True)
    assert (await turn(studio, session, TELL))["output"]["text"] == "nothing"
    await done(studio.post(f"{path}/revert", {"task": reverted["last_reset"]}))
    assert texts(tree) == {"a": "2", "b": "b", "c": "by hand"}
    assert "before the last revert" in (await turn(studio, session, TELL))["output"]["text"]
    assert [entry["action"] for entry in (await studio.get("/v1/audit"))["items"]] == ["revert"] * 2


async def test_nothing_is_moved_under_a_running_turn_and_a_cancelled_one_can_be_reverted(studio, repo):
    session, path = await open_session(studio)
    task = await studio.submit("open('a.txt', 'w').close(); cancelled.wait()", session=session["id"])
    await until(lambda: texts(repo.of(session)))
    assert (await studio.get(f"{path}/diff?task={task['id']}"))["files"] == ["a.txt"]
    for verb, body in (("revert", {"task": task["id"]}), ("update", {}), ("push", {})):
        (await studio.post(f"{path}/{verb}", body)).refused(409, "SESSION_BUSY")
    (await studio.post(f"{path}/fork", {"at": task["id"]})).refused(409, "TASK_NOT_ENDED")
    await studio.restart()
    assert (await studio.post(f"/v1/tasks/{task['id']}/cancel"))["checkpoint"]["after"]
    await done(studio.post(f"{path}/revert", {"task": task["id"]}))
    assert texts(repo.of(session)) == {}


async def test_a_fork_from_a_turn_has_its_files_and_its_conversation(studio, repo):
    session, path = await open_session(studio)
    first = await turn(studio, session, writing(a="early"))
    await turn(studio, session, writing(a="late", b="b"))
    await done(studio.post(f"{path}/merge", {"commit": "m"}))
    fork = await done(studio.post(f"{path}/fork", {"at": first["id"]}))
    told = (await turn(studio, fork, TELL))["output"]["text"]
    assert (texts(repo.of(fork)), "early" in told, "late" in told) == ({"a": "early"}, True, False)


async def test_retention_removes_checkpoints_with_their_session(workshop, repo):
    gateway = await workshop({"retention_days": 1 / 86_400})
    (closed, path), (kept, _) = await open_session(gateway), await open_session(gateway)
    await turn(gateway, closed, writing(a="a"))
    await turn(gateway, kept, writing(b="b"))
    await done(gateway.post(f"{path}/merge", {"commit": "m"}))
    await until(lambda: closed["id"] not in repo.git("for-each-ref"))
    assert kept["id"] in repo.git("for-each-ref", "refs/ldp-gateway")


@pytest.mark.parametrize("commits", [False, True])
async def test_the_advice_after_a_conflict_works(studio, repo, commits):
    (first, first_path), (session, path) = await open_session(studio), await open_session(studio)
    repo.of(first).write("README.md", "first\n").write("other.txt", "o")
    tree = repo.of(session).write("README.md", "second\n").write("a.txt", "a")
    if commits:
        tree.commit()
    await done(studio.post(f"{first_path}/merge", {"commit": "First"}))
    assert "sessions update" in (await studio.post(f"{path}/merge", {"commit": "m"})).refused(409, "MERGE_CONFLICT")
    assert (await studio.post(f"{path}/update"))["workspace"]["conflicts"] == ["README.md"]
    assert (await studio.post(f"{path}/merge", {"commit": "m"}))["files"] == ["README.md"]
    resolved = await turn(studio, session, "open('README.md', 'w').write('both\\n'); " + TELL)
    assert "conflicts: README.md" in resolved["output"]["text"]
    assert (await studio.get(path))["workspace"]["conflicts"] == []
    assert (await studio.get(f"{path}/diff"))["files"] == ["README.md", "a.txt"]
    merged = await done(studio.post(f"{path}/merge", {"commit": "Second"}))
    assert (repo.read("README.md"), repo.read("other.txt"), merged["recovery_ref"]) == ("both\n", "o", None)


async def test_an_update_keeps_uncommitted_files_so_and_can_be_undone(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session)
    task = await turn(studio, session, writing(a="a"))
    before = tree.state()[1:]
    assert (await studio.post(f"{path}/update"))["last_reset"] is None
    repo.write("b.txt", "b").commit()
    updated = await studio.post(f"{path}/update")
    assert (texts(tree), updated["workspace"]["files"]) == ({"a": "a", "b": "b"}, ["a.txt"])
    await done(studio.post(f"{path}/revert", {"task": updated["last_reset"]}))
    assert tree.state()[1:] == before
    await studio.post(f"{path}/update")
    await done(studio.post(f"{path}/revert", {"task": task["id"]}))
    assert (await studio.get(f"{path}/diff"))["files"] == []  # and not the base's work as a deletion


async def test_a_conflict_resolved_to_the_agents_side_is_dirty_and_wants_a_message(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write("README.md", "theirs\n").commit()
    repo.write("README.md", "ours\n").commit()
    with pytest.raises(subprocess.CalledProcessError):
        tree.git("merge", "main")
    tree.git("checkout", "HEAD", "--", "README.md")
    assert (await studio.get(path))["workspace"]["dirty"]
    (await studio.post(f"{path}/merge")).refused(409, "DIRTY_WORKTREE")
    await done(studio.post(f"{path}/merge", {"commit": "m"}))
    assert repo.read("README.md") == "theirs\n"


@pytest.mark.parametrize(("command", "after"), [("read-tree", False), ("read-tree", True), ("index-info", True)])
async def test_a_revert_that_a_kill_cuts_short_is_finished_at_the_next_start(studio, repo, command, after):
    session, path = await open_session(studio)
    await turn(studio, session, writing(a="1"))
    task = await turn(studio, session, writing(a="2", b="b"))
    kill_at(studio, f"*{command}*", after=after)
    with pytest.raises(aiohttp.ClientError):
        await studio.post(f"{path}/revert", {"task": task["id"]})
    await studio.restart()
    [event] = await until(lambda: studio.events(session["id"], "reverted"))
    assert texts(repo.of(session)) == {"a": "1"}
    await done(studio.post(f"{path}/revert", {"task": event["data"]["id"]}))
    assert texts(repo.of(session)) == {"a": "2", "b": "b"}


async def test_ignored_files_in_an_updates_way_are_kept_and_stay_ignored(studio, repo):
    repo.write(".gitignore", ".env\ndata/\n").commit()
    session, path = await open_session(studio)
    tree = repo.of(session).write(".env", "private").write("data/results.db", "work")
    repo.write(".env", "public").write("data", "a file").git("add", "--force", ".env")
    repo.commit()
    assert (await studio.post(f"{path}/update"))["files"] == ["data/results.db"]
    shutil.rmtree(tree.path / "data")
    updated = await done(studio.post(f"{path}/update"))
    await done(studio.post(f"{path}/revert", {"task": updated["last_reset"]}))
    assert (tree.read(".env"), (await studio.get(f"{path}/diff"))["files"]) == ("private", [])


async def test_a_conflict_with_no_markers_outlasts_a_revert_and_a_fork(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("logo.bin", b"\0theirs")
    repo.write("logo.bin", b"\0ours").commit()
    await done(studio.post(f"{path}/update"))
    task = await turn(studio, session, writing(a="a"))
    for verb, body in (("revert", {"task": task["id"]}), ("fork", {})):
        assert (await studio.post(f"{path}/{verb}", body))["workspace"]["conflicts"] == ["logo.bin"]


async def test_an_update_that_is_refused_at_its_last_step_changes_no_file(studio, repo):
    session, path = await open_session(studio, id="fix")
    repo.write("a.txt", "a").commit().write(".git/refs/heads/session/fix.lock", "")
    (await studio.post(f"{path}/update")).refused(409, "WORKSPACE_FAILED")
    assert (texts(repo.of(session)), repo.of(session).git("status", "--short")) == ({}, "")


async def test_a_slow_checkpoint_does_not_cost_a_finished_turn_its_outcome(workshop, repo, tmp_path):
    repo.git("config", "filter.slow.clean", f"touch {tmp_path}/begun; exec sleep 100")
    repo.write(".gitattributes", "a.txt filter=slow\n").commit()
    gateway = await workshop({"cancel_secs": 0.2})
    task = await gateway.submit(writing(a="a"), session=(await open_session(gateway))[0]["id"])
    await until((tmp_path / "begun").exists)
    await gateway.restart(signal.SIGTERM)
    ended = await gateway.ended(task)
    assert (ended["state"], "not recorded" in ended["warnings"][0]) == ("completed", True)


async def test_an_inner_repository_with_no_commit_blocks_only_the_merge(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write("tool/w.txt", "w")
    tree.git("init", "--quiet", "tool")
    task = await turn(studio, session, writing(a="a"))
    diff = await studio.get(f"{path}/diff")
    assert (diff["files"], diff["left_out"]) == (["a.txt"], ["tool"])
    assert (await studio.post(f"{path}/merge", {"commit": "m"}))["files"] == ["tool"]
    await done(studio.post(f"{path}/revert", {"task": task["id"]}))
    assert Repository((await studio.post(f"{path}/close", {"force": True}))["kept_folder"]).read("tool/w.txt") == "w"
