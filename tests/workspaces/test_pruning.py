import json
import shutil

import aiohttp
import pytest

from tests.cli.test_cli import against
from tests.support.gateway import run_command
from tests.support.sessions import kill_at, open_session


async def test_prune_lists_what_is_left_and_removes_only_that(studio, repo):
    repo.write(".gitignore", "*.local\n").commit()
    (live, _), (given_up, path) = await open_session(studio), await open_session(studio)
    repo.of(given_up).write("a.txt", "a").write("data.local", "x" * 5000)
    closed = await studio.post(f"{path}/close", {"force": True})
    kill_at(studio, "*session/*", after=True)  # the first command that names its branch
    with pytest.raises(aiohttp.ClientError):
        await studio.post("/v1/sessions", {"project": "app"})
    await studio.restart()
    (await studio.get("/v1/leftovers")).refused(403, "FORBIDDEN")
    (await studio.post("/v1/leftovers/remove", {"names": []})).refused(403, "FORBIDDEN")
    names = [live["workspace"]["path"], str(repo.path), "refs/heads/main"]
    (await studio.post("/v1/leftovers/remove", {"names": names}, who="root")).refused(404, "NOT_FOUND")

    place = against(studio) | {"LDP_GATEWAY_TOKEN": "root-token"}
    found = {one["kind"]: one for one in json.loads((await run_command("prune", "--json", **place))[1])["items"]}
    assert (found["kept_folder"]["name"], found["recovery_ref"]["name"]) == (
        closed["kept_folder"],
        closed["recovery_ref"],
    )
    assert found["kept_folder"]["bytes"] > 5000 > found["worktree"]["bytes"] > 0 < found["recovery_ref"]["bytes"]
    assert "none of" in (await run_command("prune", "--remove", "--older-than", "1", **place))[2]
    assert (await run_command("prune", "--remove", **place))[0] == 0
    assert list(repo.of(live).path.parent.iterdir()) == [repo.of(live).path]
    assert (repo.branches(), repo.git("for-each-ref", "refs/ldp-gateway")) == (
        ["main", live["workspace"]["branch"]],
        "",
    )
    assert [(await studio.get(path))[name] for name in ("kept_folder", "recovery_ref")] == [None, None]


async def test_what_cannot_be_removed_is_reported(studio, repo):
    session, path = await open_session(studio)
    repo.of(session).write("a.txt", "a")
    ref = (await studio.post(f"{path}/close", {"force": True}))["recovery_ref"]
    repo.write(f".git/{ref}.lock", "")
    status, _, said = await run_command("prune", "--remove", **against(studio) | {"LDP_GATEWAY_TOKEN": "root-token"})
    assert (status, ref in said, ".lock" in said, (await studio.get(path))["recovery_ref"]) == (1, True, True, ref)


async def test_another_gateways_worktrees_are_left_to_it_until_it_is_gone(launch, agent, studio, repo):
    session, _ = await open_session(studio)
    repo.of(session).write("a.txt", "work")
    other = await launch(agent.settings(), gateway={"workspace_dir": str(studio.folder / "work")})
    assert (await other.get("/v1/leftovers", who="root"))["items"] == []
    await studio.stop()
    shutil.rmtree(studio.folder / "state")
    [removed] = (await other.post("/v1/leftovers/remove", {"names": [session["workspace"]["path"]]}, who="root"))[
        "items"
    ]
    [ref] = (await other.get("/v1/leftovers", who="root"))["items"]
    assert (ref["name"] in removed["problem"], repo.git("show", f"{ref['name']}:a.txt")) == (True, "work")


async def test_a_moved_workspace_dir_makes_no_orphans(studio, repo):
    await open_session(studio)
    await studio.post("/v1/sessions", {"preset": "planning"})
    await studio.stop()
    (studio.folder / "work").rename(studio.folder / "moved")
    (studio.folder / "work").symlink_to("moved")
    await studio.start()
    assert (await studio.get("/v1/leftovers", who="root"))["items"] == []
