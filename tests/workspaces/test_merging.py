import asyncio
import shlex
import shutil
import subprocess
from contextlib import suppress

import aiohttp
import pytest

from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.sessions import open_session


@pytest.mark.parametrize("branch", ["main", "elsewhere"])
async def test_a_merge_reaches_the_base_and_leaves_the_users_changes_alone(studio, repo, branch):
    session, path = await open_session(studio)
    await studio.run("open('feature.txt', 'w').write('f'); say('done')", session=session["id"])
    repo.git("config", "branch.main.mergeOptions", "--squash")
    repo.write("moved-on.txt", "m").commit().git("switch", "-C", branch)
    repo.write("README.md", "staged").git("add", "README.md")
    mine = repo.write("notes.txt", "unstaged").write("untracked.txt", "u").state()[1:]
    assert (await studio.post(f"{path}/merge"))["files"] == ["feature.txt"]
    request = {"commit": "--amend é\n\n# body", "revision": (await studio.get(f"{path}/diff"))["revision"]}
    merged = await studio.post(f"{path}/merge", request)
    assert (merged["closed_reason"], merged["merged_commit"]) == ("merged", repo.git("rev-parse", "main"))
    assert (merged["workspace"], merged["recovery_ref"], repo.of(session).path.exists()) == (None, None, False)
    assert repo.git("log", "-1", "--format=%an|%B", "main^2") == "ldp-gateway|--amend é\n\n# body"
    assert (repo.git("show", "main:feature.txt"), (repo.path / "feature.txt").exists()) == ("f", branch == "main")
    assert (repo.state()[1:], set(repo.branches())) == (mine, {"main", branch})
    assert (await studio.get(f"{path}/messages"))["items"][1]["text"] == "done"
    assert await studio.post(f"{path}/merge", request) == merged
    (await studio.submit("say('a')", session=session["id"])).refused(410, "SESSION_EXPIRED")


@pytest.mark.parametrize("cause", ["stale", "commit", "edit", "deletion", "untracked", "ignored", "busy"])
async def test_a_refused_merge_leaves_everything_as_it_was(studio, repo, cause):
    session, path = await open_session(studio)
    tree = repo.of(session).write("README.md", "theirs\n").write("new.txt", "theirs")
    revision = (await studio.get(f"{path}/diff"))["revision"]
    expected = {"stale": ("STALE_REVISION", None), "busy": ("SESSION_BUSY", None)}.get(cause)
    if cause == "stale":
        tree.write("new.txt", "sneaky")
    elif cause == "busy":
        await studio.reaches(await studio.submit("cancelled.wait()", session=session["id"]), "running")
    else:
        name = "README.md" if cause in ("commit", "edit", "deletion") else "new.txt"
        repo.write(name, "ours\n").write(".git/info/exclude", "")
        expected = ("MERGE_CONFLICT", [name])
        if cause == "commit":
            repo.commit()
        elif cause == "deletion":
            (repo.path / name).unlink()
        elif cause == "ignored":
            repo.write(".gitignore", "new.txt")
    before = repo.state(), tree.state(), await studio.get(path)
    refusal = await studio.post(f"{path}/merge", {"commit": "m", "revision": revision})
    assert (refusal["code"], refusal.get("files")) == expected
    assert (repo.state(), tree.state(), await studio.get(path)) == before


async def test_merges_into_one_project_take_turns(studio, repo):
    opened = [await open_session(studio) for _ in range(6)]
    for number, (session, _) in enumerate(opened):
        repo.of(session).write(f"{number}.txt", "x").commit()
    merged = await asyncio.gather(*(studio.post(f"{path}/merge") for _, path in opened))
    assert [session.get("closed_reason") for session in merged] == ["merged"] * 6
    assert (len(list(repo.path.glob("[0-5].txt"))), repo.git("status", "--short")) == (6, "")


# In sh, as it runs thousands of times.
KILLING_GIT = """#!/bin/sh
if [ -e {fuse} ]; then
    read -r left <{fuse}
    echo $((left - 1)) >{fuse}
    [ "$left" != 0 ] || kill -9 $PPID
fi
exec {git} "$@"
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize("branch", ["main", "elsewhere"])
@pytest.mark.slow
async def test_a_kill_at_each_step_of_a_merge_is_settled_at_the_next_start(studio, repo, tmp_path, branch):
    """The gateway's git kills it at its first call, then at its second, and so on, until a merge gets through."""
    fuse, git = tmp_path / "fuse", studio.folder / "bin/git"
    git.unlink()
    git.write_text(KILLING_GIT.format(fuse=shlex.quote(str(fuse)), git=shlex.quote(shutil.which("git"))))
    git.chmod(0o755)
    outcomes, answer = [], None
    while answer is None:
        session, path = await open_session(studio)
        name = f"work-{len(outcomes)}.txt"
        tree = repo.of(session).write(name, "work")
        repo.git("switch", "--quiet", "main")
        repo.write("counter.txt", name).commit().git("switch", "--quiet", "-C", branch)
        fuse.write_text(str(len(outcomes)))
        with suppress(aiohttp.ClientError):
            answer = await studio.post(f"{path}/merge", {"commit": name})
        fuse.unlink()
        if answer is None:
            await studio.restart()
        settled = await studio.get(path)
        outcomes.append(settled["state"])
        assert (name in repo.git("ls-tree", "main")) == (settled["state"] == "closed"), outcomes
        if settled["state"] == "open":
            assert tree.read(name) == "work"
            settled = await studio.post(f"{path}/merge", {"commit": name})
        assert (settled["closed_reason"], settled["recovery_ref"]) == ("merged", None)
        assert repo.git("log", "--format=%s", "main").split("\n").count(name) == 1
        assert (repo.git("status", "--short"), set(repo.branches())) == ("", {"main", branch})
        assert not list(tree.path.parent.iterdir())
    assert min(outcomes.count("open"), outcomes.count("closed")) > 5


@pytest.mark.slow
async def test_review_and_merge_from_the_command_line(studio, repo):
    place, script = against(studio), b"os.makedirs('openspec/changes/a'); open('code.py', 'w').write('x'); say('ok')\n"
    assert (await run_command("chat", "--project", "app", "--preset", "proposal", stdin=script, **place))[0] == 0
    [session] = (await studio.get("/v1/sessions"))["items"]
    repo.of(session).write("openspec/changes/a/proposal.md", "# Change: Add \x1b[2J it\n")
    assert r"Add \x1b[2J it" in (await run_command("sessions", "changes", session["id"], **place))[1]
    assert "+x" in (await run_command("sessions", "diff", session["id"], **place))[1]
    status, _, said = await run_command("sessions", "close", session["id"], **place)
    assert (status, "DIRTY_WORKTREE" in said, "code.py" in said) == (1, True, True)
    status, _, said = await run_command("sessions", "merge", session["id"], "-m", "Add it", **place)
    assert (status, "outside the folders of its preset: code.py" in said, repo.read("code.py")) == (0, True, "x")


async def test_the_same_files_from_another_starting_point_are_not_what_was_reviewed(studio, repo):
    session, path = await open_session(studio, id=str(repo.path / ".git"))
    path = f"/v1/sessions/{session['id'].replace('/', '%2F').replace(' ', '%20')}"
    tree = repo.of(session).write(".gitattributes", "* -diff\n").write("a.txt", "shown\n").commit()
    diff = await studio.get(f"{path}/diff")
    assert ("+shown" in diff["patch"], len(diff["commits"])) == (True, 1)
    repo.write("users.txt", "theirs").commit()
    tree.git("merge", "-s", "ours", "main")
    (await studio.post(f"{path}/merge", {"revision": diff["revision"]})).refused(409, "STALE_REVISION")


async def test_a_conflict_lands_only_once_the_agent_has_resolved_it(studio, repo):
    session, path = await open_session(studio)
    tree = repo.of(session).write("README.md", "theirs\n").commit()
    repo.write("README.md", "ours\n").commit()
    tree.git("switch", "--detach", "main")
    (await studio.post(f"{path}/merge")).refused(409, "UNMERGED_COMMITS")
    tree.git("switch", "-")
    with pytest.raises(subprocess.CalledProcessError):
        tree.git("merge", "main")
    assert "unresolved" in (await studio.post(f"{path}/merge", {"commit": "m"})).refused(409, "DIRTY_WORKTREE")
    tree.write("README.md", "both\n").git("add", "README.md")
    await studio.post(f"{path}/merge", {"commit": "m"})
    assert repo.read("README.md") == "both\n"


async def test_an_agent_that_switched_to_the_base_is_not_taken_for_the_user(studio, repo):
    repo.git("switch", "-c", "elsewhere")
    (squatter, _), (session, path) = await open_session(studio), await open_session(studio)
    repo.of(squatter).git("switch", "main")
    repo.of(session).write("README.md", "new\n").commit()
    await studio.post(f"{path}/merge")
    assert (repo.git("show", "main:README.md"), repo.of(squatter).read("README.md")) == ("new", "one\n")
    assert repo.of(squatter).git("status", "--short") == ""
