"""Git that fails, hangs, or is led astray by what an agent leaves in its worktree."""

import shutil

from tests.support.repository import Repository
from tests.support.sessions import before_git, done, open_session


async def test_an_inner_repositorys_programs_are_never_run(studio, repo, tmp_path):
    session, path = await open_session(studio)
    worktree = repo.of(session)
    inner = Repository.new(worktree.path / "inner").write(".gitattributes", "* filter=x\n").commit()
    gone = Repository.new(worktree.path / "gone")
    worktree.git("-c", "advice.addEmbeddedRepo=false", "add", "--all")
    shutil.rmtree(gone.path)
    newest = inner.write("more.txt", "more\n").commit().git("rev-parse", "HEAD")
    inner.git("config", "filter.x.clean", f"echo > {tmp_path}/ran")
    inner.write("notes.txt", "NOTES\n")

    diff = await studio.get(f"{path}/diff")
    assert (diff["files"], newest in diff["patch"]) == (["inner"], True)
    assert "inner" in (await studio.get(path))["workspace"]["files"]
    (await studio.post(f"{path}/merge", {"commit": "Take it"})).refused(409, "DIRTY_WORKTREE")
    kept = Repository((await studio.post(f"{path}/close", {"force": True}))["kept_folder"])
    assert kept.read("inner/notes.txt") == "NOTES\n"
    assert not (tmp_path / "ran").exists()


async def test_a_git_that_is_killed_is_not_taken_to_say_that_there_are_no_commits(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("work.txt", "work\n").commit()
    before_git(studio, '*"^{commit}"', "kill $$")
    (await studio.post(f"{path}/close")).refused(409, "WORKSPACE_FAILED")
    assert repo.git("show", f"{session['workspace']['branch']}:work.txt") == "work"


async def test_a_merge_has_succeeded_if_git_is_killed_once_the_base_has_moved(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("work.txt", "work\n").commit()
    repo.git("switch", "--quiet", "--create", "elsewhere")
    before_git(studio, '*"ldp-gateway: merge"*', '$git "$@"; kill $$')
    assert (await done(studio.post(f"{path}/merge")))["merged_commit"] == repo.git("rev-parse", "main")


async def test_a_worktree_that_cannot_be_made_leaves_no_branch(studio, repo):
    repo.write(".git/worktrees", "a file, where git needs a folder")
    (await studio.post("/v1/sessions", {"project": "app"})).refused(409, "WORKSPACE_FAILED")
    assert repo.branches() == ["main"]
