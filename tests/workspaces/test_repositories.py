"""The filters, encryption, layouts and settings that real repositories have."""

import shutil

import aiohttp
import pytest

from tests.conftest import skip_for
from tests.support.repository import Repository
from tests.support.sessions import done, kill_at, open_session, turn, writing

CONTENT = "the real content\n"


def needs(program):
    skip_for(not shutil.which(program) and f"{program} is not installed")


def lfs(repo):
    needs("git-lfs")
    repo.git("lfs", "install", "--local")
    return repo.write(".gitattributes", "data.txt filter=lfs diff=lfs merge=lfs -text\n")


def git_crypt(repo):
    needs("git-crypt")
    repo.git("crypt", "init")
    return repo.write(".gitattributes", "data.txt filter=git-crypt diff=git-crypt\n")


def separate_git_dir(repo):
    repo.git("init", "--quiet", "--separate-git-dir", repo.path.with_name("records"))
    return repo


def linked_worktree(repo):
    repo.git("switch", "--quiet", "--detach")
    repo.git("worktree", "add", "--quiet", repo.path.with_name("linked"), "main")
    return Repository(repo.path.with_name("linked"))


def submodule(repo):
    repo.with_submodule()
    return Repository(repo.path / "lib")


def sparse(repo):
    repo.write("left/out.txt", "x").commit().git("sparse-checkout", "set", "--sparse-index", "elsewhere")
    return repo


def shallow(repo):
    return repo.clone("shallow", "--depth=1")


def partial(repo):
    repo.git("config", "uploadpack.allowFilter", "true")
    return repo.clone("partial", "--filter=blob:none")


def sha256(repo):
    shutil.rmtree(repo.path / ".git")
    repo.git("init", "--quiet", "-b", "main", "--object-format=sha256")
    return repo


def settings(repo):
    shown = "diff.noprefix=true color.ui=always diff.external=false status.showUntrackedFiles=no"
    stored = "core.splitIndex=true feature.manyFiles=true core.autocrlf=input core.safecrlf=true"
    for setting in f"{shown} {stored} merge.ff=false push.default=nothing".split():
        repo.git("config", *setting.split("="))
    return repo


@pytest.mark.parametrize(
    "kind", [lfs, git_crypt, separate_git_dir, linked_worktree, submodule, sparse, shallow, partial, sha256, settings]
)
async def test_what_opens_with_git_can_be_worked_on_reverted_pushed_and_merged(workshop, repo, kind):
    repo = kind(repo).write("data.txt", CONTENT).commit()
    if not repo.git("remote"):
        repo.with_remote()
    gateway = await workshop(path=str(repo.path))
    session, path = await open_session(gateway)
    first = await turn(gateway, session, "say(open('data.txt').read()); " + writing(data="new\n"))
    assert (first["output"]["text"], first["warnings"]) == (CONTENT + "ok", [])
    second = await turn(gateway, session, writing(data="wrong\n", extra="x"))
    await done(gateway.post(f"{path}/revert", {"task": second["id"]}))
    repo.write("notes.txt", "moved on\n").commit()
    await done(gateway.post(f"{path}/update"))
    assert ((await gateway.get(f"{path}/diff"))["files"], repo.of(session).read("data.txt")) == (["data.txt"], "new\n")
    await done(gateway.post(f"{path}/push", {"commit": "m"}))
    merged = await done(gateway.post(f"{path}/merge"))
    assert (repo.read("data.txt"), repo.git("status", "--short"), merged["kept_folder"]) == ("new\n", "", None)
    if kind is lfs:
        sent = (repo.path.parent / "my repo.git/lfs/objects").rglob("?" * 64)
        assert "new\n" in [one.read_text() for one in sent]


async def test_an_update_moves_a_submodule_along(workshop, repo):
    repo.with_submodule()
    gateway = await workshop()
    session, path = await open_session(gateway)
    await turn(gateway, session)
    Repository(repo.path / "lib").write("lib.txt", "newer\n").commit()
    repo.commit()
    updated = await done(gateway.post(f"{path}/update"))
    assert (repo.of(session).read("lib/lib.txt"), updated["workspace"]["files"]) == ("newer\n", [])


async def test_a_demand_for_signatures_is_named_with_a_way_on(studio, repo):
    repo.git("config", "merge.verifySignatures", "true")
    session, path = await open_session(studio)
    repo.of(session).write("a.txt", "a").commit()
    said = (await studio.post(f"{path}/merge")).refused(409, "WORKSPACE_FAILED")
    repo.git(*said.split("`")[1].split()[1:])
    await done(studio.post(f"{path}/merge"))


@pytest.mark.parametrize("fault", ["filter", "full disk"])
async def test_a_merge_that_fails_midway_leaves_the_checkout_as_it_was(workshop, repo, tmp_path, fault):
    repo.git("config", "filter.x.required", "true")
    repo.git("config", "filter.x.clean", "cat")
    repo.git("config", "filter.x.smudge", f"[ ! -e {tmp_path}/broken ] && cat")
    repo.write(".gitattributes", "z.txt filter=x\n").write("a.txt", "a").write("z.txt", "z").commit()
    gateway = await workshop()
    session, path = await open_session(gateway)
    tree = repo.of(session).write("a.txt", "A").write("new/b.txt", "b").write("z.txt", "Z" * 100_000)
    tree.git("rm", "--quiet", "notes.txt")
    before = repo.write("README.md", "the user's edit").state()
    (git := gateway.folder / "bin/git").unlink()
    limit = f'case "$*" in *--ff-only*) [ -e {tmp_path}/full ] && trap "" XFSZ && ulimit -f 16;; esac'
    git.write_text(f'#!/bin/sh\n{limit}\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    (trouble := tmp_path / ("broken" if fault == "filter" else "full")).touch()
    (await gateway.post(f"{path}/merge", {"commit": "m"})).refused(409, "WORKSPACE_FAILED")
    assert (repo.state(), repo.read("z.txt"), (repo.path / "new").exists()) == (before, "z", False)
    trouble.unlink()
    await done(gateway.post(f"{path}/merge", {"commit": "m"}))
    assert repo.git("status", "--short") == "M README.md"


async def test_a_branch_that_the_agent_has_renamed_is_followed(studio, repo):
    remote, (session, path) = repo.with_remote(), await open_session(studio)
    repo.of(session).write("a.txt", "a").commit().git("branch", "-m", "fix/flaky")
    assert (await done(studio.post(f"{path}/push")))["workspace"]["branch"] == "fix/flaky"
    assert remote.git("show", "fix/flaky:a.txt") == "a"
    await done(studio.post(f"{path}/merge"))
    assert repo.read("a.txt") == "a"


async def test_work_in_a_submodule_is_pointed_out_and_kept_as_a_repository(workshop, repo):
    repo.with_submodule()
    gateway, config = await workshop(), repo.read(".git/config")
    session, path = await open_session(gateway)
    await turn(gateway, session)
    inner = Repository(repo.of(session).path / "lib")
    inner.git("switch", "--quiet", "-c", "work")
    inner.write("precious.txt", "p").commit().git("checkout", "--quiet", "-")
    assert (await gateway.get(f"{path}/diff"))["left_out"] == ["lib"]
    kept = Repository((await done(gateway.post(f"{path}/close")))["kept_folder"])
    assert (kept.git("-C", "lib", "show", "work:precious.txt"), repo.read(".git/config")) == ("p", config)


async def test_a_submodule_that_the_checkout_lacks_comes_from_its_url(workshop, repo):
    repo.with_submodule()
    clone = repo.clone("fresh")
    gateway, config = (
        await workshop(path=str(clone.path), env={"GIT_ALLOW_PROTOCOL": "file"}),
        clone.read(".git/config"),
    )
    task = await turn(gateway, (await open_session(gateway))[0], "say(open('lib/lib.txt').read())")
    assert (task["output"]["text"], clone.read(".git/config")) == ("library\n", config)


async def test_what_the_user_does_after_a_crash_before_a_merge_is_left_alone(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("README.md", "theirs\n").write("notes.txt", "theirs\n").write("new.txt", "a long text")
    kill_at(studio, "*--ff-only*", after=False)
    with pytest.raises(aiohttp.ClientError):
        await studio.post(f"{path}/merge", {"commit": "m"})
    repo.write("new.txt", "a long").git("rm", "--quiet", "notes.txt")
    repo.write("README.md", "staged\n").git("add", "README.md")
    before = repo.state()
    await studio.restart()
    await studio.get(f"{path}/diff")
    assert (repo.state(), (await studio.get(path))["state"]) == (before, "open")
