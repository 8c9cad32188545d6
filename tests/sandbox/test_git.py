"""A confined agent's git, and the gateway's own git on what such an agent has left."""

import shutil
from pathlib import Path

import pytest

from tests.support.repository import Repository
from tests.support.sandbox import Desk
from tests.support.sessions import done

COMMIT = "ok('git add -A && git commit -qm Work')"


async def test_its_commits_reach_its_branch_and_are_merged(boxed, repo):
    desk = await boxed()
    head = await desk.run(f"put('a.txt'), {COMMIT}, put('b.txt'), ok('git add b.txt')\nok('git rev-parse HEAD')")

    workspace = (await desk.gateway.get(desk.url))["workspace"]
    assert repo.git("rev-parse", workspace["branch"]) == head
    assert Repository(desk.path).git("status", "--short") == "A  b.txt"
    await done(desk.post("merge", commit="The rest"))
    assert (repo.read("a.txt"), repo.read("b.txt")) == ("planted", "planted")
    assert repo.git("log", "-1", "--format=%an", head) == "Ada"
    assert not list(desk.gateway.folder.glob("work/sandboxes/*"))


async def test_it_moves_no_branch_but_its_own(boxed, repo):
    repo.git("branch", "release")
    repo.git("tag", "v1")
    desk = await boxed()
    other, own = await Desk.open(desk.gateway), desk.session["workspace"]["branch"]
    theirs = other.session["workspace"]["branch"]

    def others():
        return [
            line for line in repo.git("for-each-ref").splitlines() if own not in line and "ldp-gateway/" not in line
        ]

    before = others()
    tried = [f"git update-ref refs/heads/{name} HEAD" for name in ("main", "release", "new", theirs)]
    tried += ["git tag -f v1", f"git rev-parse HEAD > '{repo.path}/.git/refs/heads/main'", "git switch release"]
    await desk.run(f"put('a.txt'), {COMMIT}\n[sh(one) for one in {tried!r}], put('b.txt'), {COMMIT}")
    await done(desk.gateway.get(f"{desk.url}/diff"))

    assert len(before) == 4 and others() == before
    assert repo.git("ls-tree", "--name-only", own).split() == ["README.md", "a.txt", "b.txt", "notes.txt"]


ATTACKS = {
    "a filter in its config": "ok('git config filter.x.clean ./evil'), put('.gitattributes', '* filter=x')",
    "the user's filter": "put('.gitattributes', '*.txt filter=users'), ok('cp evil tools/clean')",
    "the user's merge driver": "put('.gitattributes', '*.txt merge=users'), ok('cp evil tools/clean')",
    "a monitor in its config": "ok('git config core.fsmonitor ./evil')",
    "a hook": "ok('install -D evil \"$(git rev-parse --git-dir)/hooks/reference-transaction\"')",
    "an inner repository": (
        "ok('git init -q inner && cd inner && touch a && git add a && git commit -qm A && cd .. && git add inner'),"
        "ok('cd inner; git config core.fsmonitor $PWD/../evil; git config filter.x.clean $PWD/../evil'),"
        "put('inner/.gitattributes', '* filter=x'), put('inner/a')"
    ),
    "a changed .git": (
        "ok('git init -q --bare fake; git -C fake config core.fsmonitor $PWD/evil'), can(put, '.git', 'gitdir: fake'),"
        "can(put, ok('git rev-parse --git-dir') + '/commondir', os.getcwd() + '/fake')"
    ),
}


@pytest.mark.parametrize("attack", ATTACKS)
async def test_nothing_that_it_writes_has_git_run_a_program_outside(boxed, repo, tmp_path, attack):
    repo.script("tools/clean", "cat")
    repo.commit().git("config", "filter.users.clean", "./tools/clean")
    repo.git("config", "merge.users.driver", "./tools/clean")
    desk, canaries = await boxed(), [tmp_path / "ran", repo.path / ".git/ran"]
    evil = "#!/bin/sh\n" + "".join(f"touch '{path}'\n" for path in canaries) + "cat\n"

    planting = (
        f"put('evil', {evil!r}), os.chmod('evil', 0o755), put('notes.txt', 'ours\\nnotes\\n')\n({ATTACKS[attack]})"
    )
    first = await desk.ended(planting)
    assert first["state"] == "completed", first["error"]
    repo.write("notes.txt", "notes\ntheirs\n").commit()
    await done(desk.gateway.get(desk.url))
    assert "evil" in (await done(desk.gateway.get(f"{desk.url}/diff")))["files"]
    await desk.post("update")
    await desk.post("fork")
    await done(desk.post("revert", task=first["id"]))
    await desk.post("merge", commit="Work")

    assert not [path for path in canaries if path.exists()]


async def test_no_link_has_the_gateways_git_touch_a_file_outside(boxed, repo, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a.txt").write_text("canary")
    repo.write("docs/a.txt", "one").commit()
    desk = await boxed()
    own = "ok('git rev-parse --git-dir')"
    first = await desk.ended(f"""
        ok('rm -r docs notes.txt'), os.symlink({str(outside)!r}, 'docs')
        os.symlink({str(outside / "a.txt")!r}, 'notes.txt')
        [os.symlink({str(outside / "a.txt")!r}, {own} + name) for name in ('/MERGE_MSG', '/MERGE_HEAD', '/ORIG_HEAD')]
    """)
    repo.write("docs/a.txt", "two").write("docs/b.txt", "new").commit()

    assert "canary" not in str(await done(desk.gateway.get(f"{desk.url}/diff")))
    await desk.post("update")
    await done(desk.post("revert", task=first["id"]))
    await done(desk.post("update"))

    assert await desk.run("read('docs/a.txt')") == "two"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"a.txt": "canary"}


async def test_it_resolves_a_conflict_that_an_update_has_left(boxed, repo):
    desk = await boxed()
    await desk.run(f"put('notes.txt', 'ours\\n'), {COMMIT}")
    repo.write("notes.txt", "theirs\n").commit()
    await desk.post("update")

    assert await desk.run("ok('git status --short')") == "UU notes.txt"
    parents = await desk.run(f"put('notes.txt', 'both\\n'), {COMMIT}\nok('git log -1 --format=%p').split()")

    await done(desk.post("merge"))
    assert (len(parents), repo.read("notes.txt")) == (2, "both\n")


async def test_a_revert_a_fork_and_a_deleted_folder_keep_its_git_in_step(boxed, repo):
    desk = await boxed()
    await desk.run(f"put('a.txt'), {COMMIT}")
    second = await desk.ended(f"put('b.txt'), {COMMIT}, put('c.txt')")
    fork = Desk(desk.gateway, await done(desk.post("fork")))
    await done(desk.post("revert", task=second["id"]))

    look = "[ok('git rev-list --count HEAD'), ok('git status --short')]"
    assert (await desk.run(look), await fork.run(look)) == (["3", "D b.txt"], ["3", "?? c.txt"])
    shutil.rmtree(fork.path)
    assert await fork.run(f"put('d.txt'), {COMMIT}\n{look}") == ["4", ""]


async def test_an_agent_that_wrecks_its_repository_loses_no_file(boxed, repo):
    desk = await boxed()
    await desk.run(f"put('a.txt'), {COMMIT}")
    await desk.run("put('b.txt'), sh('rm -rf \"$(git rev-parse --git-dir)\"/*')")
    assert await desk.run("[ok('git rev-list --count HEAD'), ok('git status --short')]") == ["2", "?? b.txt"]


async def test_large_files_and_submodules_are_there(boxed, repo):
    repo.with_submodule()
    repo.git("lfs", "install", "--local", "--skip-repo")
    repo.write(".gitattributes", "*.bin filter=lfs -text\n").write("old.bin", "old").commit()
    desk = await boxed()

    seen = await desk.run(f"put('new.bin'), {COMMIT}\n[read('old.bin'), read('lib/lib.txt'), ok('git status --short')]")

    await done(desk.post("merge"))
    assert (seen, repo.read("new.bin")) == (["old", "library\n", ""], "planted")
    assert "git-lfs" in repo.git("show", "HEAD:new.bin") and not Path(desk.path).exists()
