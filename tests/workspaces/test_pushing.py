import asyncio

import aiohttp
import pytest

from tests.support.sessions import before_git, done, kill_at, open_session, turn, writing
from tests.support.waiting import alive, until


async def test_a_push_sends_the_reviewed_work_and_the_session_goes_on(workshop, repo):
    remote = repo.with_remote()
    gateway = await workshop(after_push='echo "$LDP_REMOTE $LDP_BRANCH $LDP_BASE $(git rev-parse HEAD)"')
    session, path = await open_session(gateway, id="fix")
    await turn(gateway, session, writing(a="1"))
    revision = (await gateway.get(f"{path}/diff"))["revision"]
    (await gateway.post(f"{path}/push")).refused(409, "DIRTY_WORKTREE")
    (await gateway.post(f"{path}/push", {"commit": "m", "revision": "other"})).refused(409, "STALE_REVISION")
    for _ in range(2):  # as after an answer that was lost
        pushed = await done(gateway.post(f"{path}/push", {"commit": "One", "revision": revision}))
    commit = remote.git("rev-parse", "session/fix")
    assert (pushed["state"], pushed["workspace"]["dirty"], pushed["pushed"]["commit"]) == ("open", False, commit)
    after = await gateway.get(f"/v1/tasks/{pushed['pushed']['after_push']}")
    assert after["output"]["text"] == f"origin session/fix main {commit}\n"

    task = await turn(gateway, session, "open('a.txt', 'w').write('2'); say(context or 'nothing')")
    assert (task["output"]["text"], task["warnings"]) == ("nothing", [])
    await done(gateway.post(f"{path}/push", {"commit": "Two"}))
    assert remote.git("log", "--format=%s", "session/fix").split() == ["Two", "One", "First"]
    closed = await done(gateway.post(f"{path}/close"))
    assert (closed["recovery_ref"], closed["skill"], closed["delegate"]) == (None, "work", "worker")
    assert (await gateway.get(f"{path}/diff"))["files"] == ["a.txt"]
    fork = await gateway.post(f"{path}/fork")
    assert (repo.of(fork).read("a.txt"), fork["pushed"]) == ("2", None)
    assert repo.of(await gateway.post(f"{path}/resume")).read("a.txt") == "2"


async def test_a_push_replaces_only_the_sessions_own_commits(studio, repo):
    remote, (session, path) = repo.with_remote(), await open_session(studio)
    tree = repo.of(session).write("a.txt", "a").commit()
    await done(studio.post(f"{path}/push", {"branch": "topic"}))
    tree.git("commit", "--quiet", "--amend", "-m", "Reworded")
    await done(studio.post(f"{path}/push"))
    assert remote.git("log", "-1", "--format=%s", "topic") == "Reworded"
    remote.clone("colleague", "-b", "topic").write("theirs.txt", "t").commit().git("push", "--quiet")
    before = remote.git("for-each-ref"), tree.write("b.txt", "b").state()[1:]
    assert "somebody else" in (await studio.post(f"{path}/push", {"commit": "m"})).refused(409, "PUSH_REFUSED")
    assert (remote.git("for-each-ref"), tree.state()[1:]) == before
    tree.git("pull", "--quiet")
    await done(studio.post(f"{path}/push", {"commit": "m"}))
    tree.git("reset", "--quiet", "--hard", "HEAD~2")
    (await studio.post(f"{path}/push")).refused(409, "PUSH_REFUSED")


async def test_a_refused_push_has_gits_words_and_no_credential(studio, repo, aiohttp_raw_server):
    session, path = await open_session(studio)
    repo.of(session).write("a.txt", "a").commit()
    assert "git remote add" in (await studio.post(f"{path}/push")).refused(409, "PUSH_REFUSED")
    remote = repo.with_remote()
    (await studio.post(f"{path}/push", {"branch": "main"})).refused(403, "FORBIDDEN")
    for name in ("a:main", "+x y", "a..b", ""):
        (await studio.post(f"{path}/push", {"branch": name})).refused(400, "INVALID_MESSAGE")
    await done(studio.post(f"{path}/push", {"branch": "--mirror"}))
    assert remote.git("show", "refs/heads/--mirror:a.txt") == "a"
    remote.script("hooks/pre-receive", "echo 'sign your work, see https://me:hunter2@forge.example'; exit 1")
    said = (await studio.post(f"{path}/push", {"branch": "new"})).refused(409, "PUSH_REFUSED")
    assert ("sign your work" in said, "hunter2" in said) == (True, False)

    async def refuse(_):
        return aiohttp.web.Response(status=403)

    server = await aiohttp_raw_server(refuse)
    repo.git("remote", "set-url", "origin", f"http://me:hunter2@127.0.0.1:{server.port}/app.git")
    said = (await studio.post(f"{path}/push")).refused(409, "PUSH_REFUSED")
    assert ("403" in said, "hunter2" in said) == (True, False)
    await turn(studio, session)


@pytest.mark.parametrize("arrives", [False, True])
async def test_a_push_that_a_kill_cuts_short_is_settled_by_what_the_remote_has(workshop, repo, tmp_path, arrives):
    remote, gateway = repo.with_remote(), await workshop(after_push=f"echo ran >>{tmp_path}/log")
    session, path = await open_session(gateway, id="fix")
    repo.of(session).write("a.txt", "a")
    kill_at(gateway, '*" push "*', after=arrives)
    with pytest.raises(aiohttp.ClientError):
        await gateway.post(f"{path}/push", {"commit": "Once"})
    await gateway.restart()
    await gateway.get(f"{path}/diff")
    settled = await gateway.get(path)
    assert (bool(settled["pushed"]), settled["workspace"]["dirty"]) == (arrives, not arrives)
    settled = settled if arrives else await done(gateway.post(f"{path}/push", {"commit": "Once"}))
    await gateway.get(f"/v1/tasks/{settled['pushed']['after_push']}", wait=60)
    await gateway.restart()
    await turn(gateway, session)
    assert remote.git("log", "--format=%s", "session/fix").split() == ["Once", "First"]
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("end", "code"), [("cancel", "CANCELLED"), ("kill", "INTERRUPTED"), ("exit", "DELEGATE_FAILED")]
)
async def test_after_push_is_a_task_that_is_never_run_twice(workshop, repo, tmp_path, end, code):
    repo.with_remote()
    pids, rest = tmp_path / "pids", "exit 3" if end == "exit" else "sleep 100"
    gateway = await workshop(after_push=f"echo begun; echo $$ >>{pids}; {rest}")
    session, path = await open_session(gateway)
    pushing = asyncio.ensure_future(gateway.post(f"{path}/push"))
    await until(lambda: pids.exists() and gateway.events(session["id"], "command_output"))
    task = {"id": (await gateway.get(path))["pushed"]["after_push"], "caller": "alice"}
    if end == "cancel":
        await gateway.post(f"/v1/tasks/{task['id']}/cancel")
    if end == "kill":
        await gateway.restart()
    await asyncio.gather(pushing, return_exceptions=True)
    assert (await gateway.ended(task))["error"]["code"] == code
    assert [alive(int(pid)) for pid in pids.read_text().split()] == [False]


async def test_a_push_that_git_confirms_is_not_in_doubt_once_its_project_is_removed(workshop, repo, tmp_path):
    remote, gateway = repo.with_remote(), await workshop(after_push="true")
    session, path = await open_session(gateway, id="fix")
    repo.of(session).write("a.txt", "a").commit()
    before_git(gateway, '*" push "*', f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    pushing = asyncio.create_task(gateway.post(f"{path}/push"))
    await until((tmp_path / "begun").exists)
    gateway.config["projects"] = {}
    await gateway.reload()
    (tmp_path / "go").touch()
    assert (await pushing)["pushed"]["commit"] == remote.git("rev-parse", "session/fix")


async def test_a_squash_is_one_commit_on_top_of_the_base(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("a.txt", "a").commit("A").write("b.txt", "b").commit("B").write("c.txt", "c")
    repo.write("other.txt", "o").commit("Other")
    merged = await done(studio.post(f"{path}/merge", {"commit": "All", "squash": True}))
    assert (repo.git("log", "--format=%s").split(), merged["recovery_ref"]) == (["All", "Other", "First"], None)
    assert repo.git("show", "--name-only", "--format=").split() == ["a.txt", "b.txt", "c.txt"]


async def test_another_node_pushes_where_the_worktree_is(join, agent, repo):
    remote = repo.with_remote()
    projects = {"app": {"path": str(repo.path), "after_push": "echo $LDP_BRANCH"}}
    await join("a", agent.settings(), projects=projects)
    other = await join("b", agent.settings())
    session, path = await open_session(other, id="fix")
    await turn(other, session, writing(a="a"))
    second = await turn(other, session, writing(b="b"))
    await done(other.post(f"{path}/revert", {"task": second["id"]}))
    assert b"+++ b/b.txt" in (await other.get(f"{path}/patch?task={second['id']}"))["bytes"]
    pushed = (await done(other.post(f"{path}/push", {"commit": "m"})))["pushed"]
    assert (await other.get(f"/v1/tasks/{pushed['after_push']}"))["output"]["text"] == "session/fix\n"
    assert remote.git("diff", "--name-only", "main", "session/fix") == "a.txt"
    assert "reverted" in (await turn(other, session, "say(context)"))["output"]["text"]
    repo.of(session).write("c.txt", "c")
    await other.post(f"{path}/close", {"force": True})
    assert [one["node"] for one in (await other.get("/v1/leftovers", who="root"))["items"]] == ["a"]


async def test_the_users_branches_are_not_pushed_to_or_moved_by_the_way(studio, repo):
    repo.git("branch", "dev")
    repo.git("branch", "release")
    remote, (session, path) = repo.with_remote(), await open_session(studio, id="fix", base="dev")
    repo.of(session).write("a.txt", "a").git("switch", "--quiet", "release")
    (await studio.post(f"{path}/push", {"commit": "m", "branch": "main"})).refused(403, "FORBIDDEN")
    assert (await done(studio.post(f"{path}/push", {"commit": "m"})))["pushed"]["branch"] == "session/fix"
    assert repo.git("rev-parse", "release") == remote.git("rev-parse", "release") == repo.git("rev-parse", "main")


async def test_a_push_that_fails_is_not_taken_for_one_that_the_remote_already_had(studio, repo):
    remote, (session, path) = repo.with_remote(), await open_session(studio)
    tree = repo.of(session).write("a.txt", "a").commit().write("b.txt", "b").commit()
    first = (await done(studio.post(f"{path}/push", {"branch": "topic"})))["pushed"]
    tree.git("reset", "--quiet", "--hard", "HEAD~1")
    repo.git("config", "remote.origin.receivepack", "false")
    (await studio.post(f"{path}/push")).refused(409, "PUSH_REFUSED")
    assert ((await studio.get(path))["pushed"], remote.git("rev-parse", "topic")) == (first, first["commit"])


async def test_a_push_warns_of_the_bases_own_unpushed_commits(studio, repo):
    repo.with_remote()
    repo.write("private.txt", "p").commit()
    session, path = await open_session(studio)
    await done(studio.post(f"{path}/push"))
    assert "1 commit of main" in (await studio.events(session["id"], "warning"))[0]["data"]["message"]
