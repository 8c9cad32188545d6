"""Projects by path, working in place, and what a session starts from."""

import pytest

from tests.support.gateway import run_command
from tests.support.repository import Repository
from tests.support.sessions import done, open_session, turn, writing


async def test_an_operator_names_any_folder_of_a_repository(studio, repo, tmp_path):
    other = Repository.new(tmp_path / "other").write("src/a.txt", "a").commit()
    session, path = await open_session(studio, "root", project=f"{other.path}/src/")
    assert session["project"] == str(other.path)
    await turn(studio, session, writing(b="b"))
    listed = await studio.get(f"/v1/sessions?project={other.path}/src", who="root")
    assert [one["id"] for one in listed["items"]] == [session["id"]]
    await done(studio.post(f"{path}/merge", {"commit": "m"}, who="root"))
    assert other.read("b.txt") == "b"
    assert other.of(await studio.post(f"{path}/resume", who="root")).read("b.txt") == "b"
    assert (await open_session(studio, "root", project=str(repo.path)))[0]["project"] == "app"


async def test_a_path_from_another_caller_is_forbidden_whatever_is_there(studio, repo, tmp_path):
    paths = (str(repo.path), str(tmp_path), "/no/such/folder", "../x", "~")
    for key in ("project", "cwd"):
        said = {(await studio.post("/v1/sessions", {key: path})).refused(403, "FORBIDDEN") for path in paths}
        assert len(said) == 1


async def test_a_place_that_cannot_be_used_is_refused_with_its_cause(studio, repo, tmp_path):
    for request, code, cause in [
        ({"project": "./app"}, "INVALID_MESSAGE", "absolute"),
        ({"cwd": "/a\0b"}, "INVALID_MESSAGE", "absolute"),
        ({"project": "/no/such"}, "PROJECT_NOT_FOUND", "no folder"),
        ({"project": str(tmp_path)}, "PROJECT_INVALID", "--here"),
        ({"cwd": "/no/such"}, "WORKSPACE_MISSING", "no folder"),
        ({"cwd": str(tmp_path), "project": "app"}, "INVALID_MESSAGE", "not both"),
        ({"base": "main"}, "INVALID_MESSAGE", "project"),
        ({"project": "app", "base": "--all"}, "INVALID_MESSAGE", "no branch"),
        ({"project": "app", "base": f"--output={tmp_path}/x"}, "INVALID_MESSAGE", "no branch"),
    ]:
        refusal = await studio.post("/v1/sessions", request, who="root")
        assert (refusal.get("code"), cause in refusal["detail"]) == (code, True), refusal
    assert (repo.branches(), (tmp_path / "x").exists()) == (["main"], False)


async def test_a_folder_that_is_worked_in_place_is_never_removed(studio, repo):
    session, path = await open_session(studio, "root", project=None, cwd=str(repo.path))
    await turn(studio, session, writing(a="here"))
    fork = await studio.post(f"{path}/fork", who="root")
    assert fork["workspace"]["path"] == str(repo.path)
    for verb in ("merge", "push", "update"):
        (await studio.post(f"{path}/{verb}", who="root")).refused(409, "NO_WORKSPACE")
    await done(studio.post(f"{path}/close", {"force": True}, who="root"))
    assert (repo.git("status", "--short"), repo.branches()) == ("?? a.txt", ["main"])


@pytest.mark.parametrize("name", ["master", "trunk"])
async def test_the_default_branch_is_the_base_where_there_is_no_main(studio, repo, name):
    repo.git("branch", "-m", name)
    repo.with_remote()
    repo.git("remote", "set-head", "origin", name)
    repo.git("switch", "--quiet", "-c", "feature")
    assert (await open_session(studio))[0]["workspace"]["base"] == name


async def test_a_session_starts_from_any_ref(studio, repo):
    repo.git("tag", "v1")
    repo.write("later.txt", "later").commit().git("switch", "--quiet", "-c", "feature")
    repo.write("feature.txt", "f").commit().git("tag", "ahead")
    repo.git("switch", "--quiet", "main")
    for ref, base, files in [("v1", "main", 0), ("feature", "feature", 2), ("ahead", "main", 2), ("main~1", "main", 0)]:
        session, path = await open_session(studio, base=ref)
        tree = repo.of(session).write("new.txt", ref)
        assert (session["workspace"]["base"], len(list(tree.path.glob("[lf]*.txt")))) == (base, files)
        assert (await studio.get(f"{path}/diff"))["files"] == ["new.txt"]
        if ref == "ahead":  # a merge would bring commits that nobody was shown
            (await studio.post(f"{path}/merge", {"commit": "m"})).refused(409, "UNMERGED_COMMITS")
        if ref == "feature":
            await done(studio.post(f"{path}/merge", {"commit": "m"}))
    assert (repo.git("show", "feature:new.txt"), (repo.path / "new.txt").exists()) == ("feature", False)


async def test_only_an_operator_starts_from_somebody_elses_work(studio, repo):
    theirs, _ = await open_session(studio, "root")
    repo.write("README.md", "private").git("stash")
    for ref in (theirs["workspace"]["branch"], "stash", "stash@{0}", ":/WIP", repo.git("rev-parse", "stash")[:8]):
        (await studio.post("/v1/sessions", {"project": "app", "base": ref})).refused(403, "FORBIDDEN")
    assert repo.of((await open_session(studio, "root", base="stash"))[0]).read("README.md") == "private"


@pytest.mark.parametrize("fetch", [False, True])
async def test_a_base_that_is_behind_is_warned_of_or_fetched(workshop, repo, fetch):
    repo.with_remote().clone("colleague").write("theirs.txt", "t").commit().git("push", "--quiet")
    if not fetch:
        repo.git("fetch", "--quiet")
    gateway, before = await workshop(fetch=fetch), repo.git("rev-parse", "main")
    session, path = await open_session(gateway)
    warnings = (await turn(gateway, session, writing(mine="m")))["warnings"]
    assert ["behind origin/main, by 1 commit;" in one for one in warnings] == [True] * (not fetch)
    assert (repo.of(session).path / "theirs.txt").exists() == fetch
    assert ((await gateway.get(f"{path}/diff"))["files"], repo.git("rev-parse", "main")) == (["mine.txt"], before)


async def test_the_command_line_with_no_config_and_no_daemon(repo, tmp_path):
    async def send(*flags):
        return await run_command("send", "echo", "hello", *flags, home=tmp_path, cwd=repo.path / "src")

    repo.write("src/a.txt", "a").commit()
    for _ in range(2):
        status, out, said = await send("--project", ".", "--id", "once")
        assert (status, out, "no file has changed" in said, len(repo.branches())) == (0, "hello\n", True, 2)
    assert (await send("--project", ".", "--delegate", "nobody"))[0] == 1
    assert (await send("--here"))[:2] == (0, "hello\n")
    assert [(await send(*flags))[0] for flags in (("--here", "--project", "."), ("--base", "main"))] == [2, 2]
    assert len(repo.branches()) == 2
