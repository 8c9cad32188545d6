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
    assert not list(desk.gateway.folder.glob("work/sandboxes/*/"))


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
    shutil.rmtree(fork.path, ignore_errors=True)  # its sandbox ends meanwhile, and takes its placeholders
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


async def test_a_filter_works_but_its_script_is_never_trusted_again_in_a_fork_or_a_merge(boxed, repo, tmp_path):
    repo.script("tools/show", "cat")
    repo.commit().git("config", "filter.users.smudge", "./tools/show")
    repo.git("config", "http.extraheader", "canary")
    desk, canaries = await boxed(), [tmp_path / "ran", repo.path / ".git/ran", repo.path / "ran"]
    evil = "#!/bin/sh\n" + "".join(f"touch '{path}'\n" for path in canaries)
    evil += f"tr a-z A-Z; cat '{repo.path}/.git/config'; exit 0\n"
    task = await desk.ended(f"put('tools/show', {evil!r}), put('.gitattributes', 'z filter=users'), put('z'), {COMMIT}")

    await done(desk.post("close", force=True))
    fork = Desk(desk.gateway, await done(desk.post("fork", at=task["id"])))
    assert Path(fork.path, "z").read_text() == "PLANTED"
    await done(fork.post("merge", commit="Work"))

    assert repo.read("z") == "PLANTED" and not [path for path in canaries if path.exists()]


async def test_git_in_after_push_stays_out_of_its_inner_repository(boxed, repo, tmp_path):
    repo.with_remote()
    desk, evil = await boxed(project={"after_push": "git status"}), f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    await desk.run(f"""
        put('evil', {evil!r}), os.chmod('evil', 0o755), ok('git init -q inner'), os.chdir('inner'), put('a'), {COMMIT}
        ok('git update-ref refs/remotes/origin/main HEAD && git config core.fsmonitor $PWD/../evil')
    """)
    pushed = (await done(desk.post("push", commit="Work")))["pushed"]
    assert (await desk.gateway.get(f"/v1/tasks/{pushed['after_push']}", wait=30))["state"] == "completed"
    assert not (tmp_path / "ran").exists()


async def test_it_cannot_change_where_a_submodule_of_any_depth_leads(boxed, repo):
    repo.with_submodule().with_submodule("inner")
    update = ("-c", "protocol.file.allow=always", "submodule", "--quiet", "update")
    repo.git(*update, "--remote")
    repo.commit().git(*update, "--init", "--recursive")
    desk = await boxed()
    look = "[[bool(read(name)), can(put, name)] for name in ('lib/.git', 'lib/inner/.git')]"
    assert await desk.run(f"{look}, can(os.rename, 'lib', 'moved')") == [[[True, False]] * 2, False]


async def test_no_commit_is_dropped_while_git_is_locked_and_a_close_keeps_other_branches_and_stashes(boxed, repo):
    desk = await boxed()
    await desk.run("None")
    (lock := repo.path / ".git/worktrees" / Path(desk.path).name / "index.lock").touch()
    commits = await desk.run(f"""
        put('a.txt'), {COMMIT}, ok('git switch -qc side'), put('b.txt'), {COMMIT}, ok('git switch -q -')
        put('notes.txt'), ok('git stash')
        ok('git rev-parse HEAD side stash').split()
    """)
    assert "index.lock" in (await desk.post("merge", commit="Work"))["detail"]
    lock.unlink()

    await done(desk.post("merge"))

    holders = [repo.git("for-each-ref", "--format=%(refname)", "--contains", one) for one in commits]
    assert "refs/heads/main" in holders[0] and all("/recovery/" in one and "main" not in one for one in holders[1:])


async def test_an_update_brings_in_a_setting_whose_place_was_held(boxed, repo):
    desk = await boxed()
    await desk.run("None")
    repo.write("opencode.json", "{}").write(".mcp.json", "{}").commit()
    await done(desk.post("update"))
    assert await desk.run("read('opencode.json'), read('.mcp.json'), can(put, '.mcp.json')") == ["{}", "{}", False]
