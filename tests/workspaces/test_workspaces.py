"""Worktrees: their life, their diff, and that no work vanishes."""

import asyncio
import os
import shutil

from tests.support.repository import Repository
from tests.support.sessions import open_session
from tests.support.waiting import alive, until


async def test_the_agent_works_on_its_own_branch_and_the_diff_covers_everything(studio, repo):
    repo.git("switch", "-c", "elsewhere")
    before = repo.write("other.txt", "not on the base").commit().write("README.md", "mine").state()[1:]
    session, path = await open_session(studio, id="work-1")
    assert session["workspace"].items() >= {"branch": "session/work-1", "dirty": False, "files": []}.items()
    tree = repo.of(session).write("committed.txt", "c\n").commit()
    task = await studio.run("open('-né w.txt', 'w').write('héllo\\n'); say(os.getcwd())", session="work-1")
    tree.write("README.md", "two\n").write("image.bin", b"\x00\xff").git("rm", "notes.txt")
    assert task["output"]["text"] == session["workspace"]["path"]
    assert (await studio.get(path))["workspace"]["files"] == ["-né w.txt", "README.md", "image.bin", "notes.txt"]
    status, diff = tree.state(), await studio.get(f"{path}/diff")
    assert [tuple(change.values()) for change in diff["changes"]] == [
        ("-né w.txt", "added", 1, 0),
        ("README.md", "modified", 1, 1),
        ("committed.txt", "added", 1, 0),
        ("image.bin", "added", None, None),
        ("notes.txt", "deleted", 0, 1),
    ]
    assert ("+héllo" in diff["patch"], "Binary files" in diff["patch"], diff["truncated"]) == (True, True, False)
    assert (tree.state(), repo.state()[1:]) == (status, before)


async def test_a_huge_diff_is_cut_and_says_so(launch, agent, repo):
    gateway = await launch(agent.settings(), projects=repo.as_project, limits={"diff_bytes": 1000})
    session, path = await open_session(gateway)
    repo.of(session).write("a.txt", "line\n" * 500_000).write("z.txt", "z")
    diff = await gateway.get(f"{path}/diff")
    assert (diff["truncated"], diff["files"], len(diff["patch"]) < 1100) == (True, ["a.txt", "z.txt"], True)
    assert "is cut here" in diff["patch"]


async def test_ids_never_become_paths_or_options_and_sessions_list_by_project(studio, repo):
    repo.git("branch", "session/taken")
    ids = ["../../x", "--force", "a b.lock", "é", "taken", *map(str, range(15))]
    opened = await asyncio.gather(*(open_session(studio, id=id) for id in [*ids, "0"]))
    assert {repo.of(session).path.parent for session, _ in opened} == {studio.folder / "work/workspaces"}
    assert len(repo.branches()) == len(ids) + 2
    await studio.post("/v1/sessions")
    assert {session["id"] for session in (await studio.get("/v1/sessions?project=app"))["items"]} == set(ids)
    (await studio.post("/v1/sessions", {"project": "app"}, who="bob")).refused(404, "PROJECT_NOT_FOUND")


async def test_a_project_that_cannot_be_used_is_named_as_such(launch, agent, repo, tmp_path):
    (repo.path / "plain").mkdir()
    (tmp_path / "empty").mkdir()
    Repository(tmp_path / "empty").git("init")
    projects = {
        "not-a-git-repository": {"path": str(repo.path / "plain")},
        "no-base-branch": {"path": str(repo.path), "base": "--absent"},
        "is-empty": {"path": str(tmp_path / "empty")},
    }
    gateway = await launch(agent.settings(), projects=projects)
    for name in projects:
        refusal = await gateway.post("/v1/sessions", {"project": name}, who="root")
        assert name.replace("-", " ") in refusal.refused(409, "PROJECT_INVALID")
    assert (await gateway.get("/v1/sessions", who="root"))["items"] == []


async def test_only_a_forced_close_gives_up_work_and_a_ref_keeps_it(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write("a.txt", "a")
    dirty = await studio.post(f"{path}/close")
    assert (dirty["code"], dirty["files"]) == ("DIRTY_WORKTREE", ["a.txt"])
    tree.git("switch", "--detach")
    tree.commit("Off the branch")
    (await studio.post(f"{path}/close")).refused(409, "UNMERGED_COMMITS")
    assert (await studio.run("open('b.txt', 'w').write('b'); say('ok')", session=session["id"]))["state"] == "completed"
    closed = await studio.post(f"{path}/close", {"force": True})
    assert (closed["state"], closed["workspace"], tree.path.exists(), repo.branches()) == (
        "closed",
        None,
        False,
        ["main"],
    )
    repo.git("gc", "--quiet", "--prune=now")
    assert [repo.git("show", f"{closed['recovery_ref']}:{name}.txt") for name in "ab"] == ["a", "b"]
    assert "Off the branch" in repo.git("log", closed["recovery_ref"])


async def test_a_clean_close_leaves_nothing_and_resume_starts_from_the_base(studio, repo):
    before = repo.state()
    _, path = await open_session(studio)
    assert (await studio.post(f"{path}/close"))["recovery_ref"] is None
    assert (repo.state(), os.listdir(studio.folder / "work/workspaces")) == (before, [])
    (await studio.get(f"{path}/diff")).refused(409, "NO_WORKSPACE")
    repo.write("later.txt", "later").commit()
    assert repo.of(await studio.post(f"{path}/resume")).read("later.txt") == "later"


async def test_what_an_agent_writes_while_it_is_stopped_is_not_lost(studio, agent, repo):
    session, path = await open_session(studio)
    await studio.submit("cancelled.wait(); open('last.txt', 'w').close()", session=session["id"])
    await until(agent.prompts)
    assert (await studio.post(f"{path}/close"))["files"] == ["last.txt"]
    assert (await studio.get(path))["state"] == "open"


async def test_a_repository_inside_the_worktree_is_kept(studio, repo):
    session, path = await open_session(studio)
    Repository.new(repo.of(session).path / "inner")
    assert (await studio.post(f"{path}/merge", {"commit": "m"}))["files"] == ["inner"]
    closed = await studio.post(f"{path}/close", {"force": True})
    assert Repository(closed["kept_folder"]).read("inner/README.md") == "one\n"


async def test_idleness_and_restarts_keep_the_worktree(launch, agent, repo):
    gateway = await launch(agent.settings(idle_secs=0.1), projects=repo.as_project)
    session, path = await open_session(gateway)
    await gateway.run("open('a.txt', 'w').close(); say('ok')", session=session["id"])
    await until(lambda: not alive(agent.pids()[0]))
    await gateway.stop()
    await gateway.start()
    assert (await gateway.get(path))["workspace"]["files"] == ["a.txt"]


async def test_a_deleted_worktree_is_reported_and_rebuilt_where_it_can_be(studio, repo):
    session, path = await open_session(studio)
    tree, look = repo.of(session).write("a.txt", "kept").commit(), "say(open('a.txt').read())"
    await studio.run(look, session=session["id"])
    for prune in (False, True):
        shutil.rmtree(tree.path)
        repo.git("worktree", "prune" if prune else "list")
        assert "deleted" in (await studio.get(path))["workspace"]["problem"]
        task = await studio.run(look, session=session["id"])
        assert (task["output"]["text"], "rebuilt from its branch" in task["warnings"][0]) == ("kept", True)
        assert (await studio.get(path))["workspace"] == session["workspace"]
    repo.git("worktree", "remove", str(tree.path))
    repo.git("branch", "-D", session["workspace"]["branch"])
    assert (await studio.run(look, session=session["id"]))["error"]["code"] == "WORKSPACE_MISSING"
    assert (await studio.post(f"{path}/close"))["state"] == "closed"


async def test_a_fork_has_its_own_worktree_with_the_uncommitted_files(studio, repo):
    parent, path = await open_session(studio)
    tree = repo.of(parent).write("done.txt", "d").commit().write("new.txt", "n").write("README.md", "edited")
    (tree.path / "notes.txt").unlink()
    before, child = tree.state()[1:], await studio.post(f"{path}/fork", {"mode": "full"})
    assert child["workspace"]["files"] == ["README.md", "new.txt", "notes.txt"]
    assert (await studio.get(f"/v1/sessions/{child['id']}/diff")) == await studio.get(f"{path}/diff")
    repo.of(child).write("new.txt", "changed")
    assert (tree.state()[1:], tree.read("new.txt"), child["cache_lineage"] == parent["cache_lineage"]) == (
        before,
        "n",
        False,
    )


async def test_agents_take_turns_in_one_workspace(launch, agent, repo, tmp_path):
    gateway = await launch(delegates={"a": agent.settings(), "b": agent.settings()}, projects=repo.as_project)
    session, _ = await open_session(gateway)
    first = await gateway.submit(f"wait_for({str(tmp_path / 'go')!r}); say('a')", session=session["id"], delegate="a")
    second = await gateway.submit("say('b')", session=session["id"], delegate="b", wait=1)
    (tmp_path / "go").touch()
    assert (await gateway.ended(second))["started_at"] > (await gateway.ended(first))["ended_at"]


async def test_files_that_git_overlooks_are_kept_unless_they_are_caches(studio, repo):
    repo.write(".gitignore", "*.local\n__pycache__\n").commit().git("branch", "session")
    for name, kept in (("notes.local", True), ("__pycache__/a.pyc", False)):
        session, path = await open_session(studio)
        repo.of(session).write(name, "x")
        folder = (await studio.post(f"{path}/close"))["kept_folder"]
        assert (folder and Repository(folder).read(name)) == ("x" if kept else None)
    session, path = await open_session(studio)
    repo.of(session).git("update-index", "--assume-unchanged", "notes.txt")
    repo.of(session).write("notes.txt", "hidden")
    assert repo.git("show", f"{(await studio.post(f'{path}/close'))['recovery_ref']}:notes.txt") == "hidden"


async def test_workspaces_are_limited_and_a_revoked_project_is_out_of_reach(launch, agent, repo):
    gateway = await launch(agent.settings(), projects=repo.as_project, limits={"workspaces_per_caller": 1})
    session, path = await open_session(gateway)
    (await gateway.post("/v1/sessions", {"project": "app"})).refused(429, "RATE_LIMITED")
    gateway.config["callers"] = {"alice": {"token": "alice-token"}}
    await gateway.restart()
    for refusal in (
        await gateway.post(f"{path}/merge"),
        await gateway.post(f"{path}/resume"),
        await gateway.get(f"{path}/diff"),
        await gateway.submit("say('a')", session=session["id"]),
    ):
        refusal.refused(404, "PROJECT_NOT_FOUND")
