"""Where there can be no sandbox, nothing runs; and how an operator finds out."""

import json
import tomllib
from pathlib import Path

import pytest

from tests.support.gateway import run_command
from tests.support.repository import add_tools
from tests.support.sandbox import program

REFUSING = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n"


def take_bubblewrap(home, in_its_place=None):
    (program := home / "bin/bwrap").unlink()
    if in_its_place:
        program.write_text(in_its_place)
        program.chmod(0o755)


@pytest.mark.parametrize(("stand_in", "fix"), [(None, "install the package bubblewrap"), (REFUSING, "user namespaces")])
@pytest.mark.parametrize("project", [None, "app"])
async def test_each_task_fails_unrun_with_the_fix(boxed, agent, tmp_path, stand_in, fix, project):
    desk = await boxed(project={"setup": f"touch {tmp_path}/ran"})
    gateway, fields = desk.gateway, {"session": desk.session["id"]} if project else {}
    take_bubblewrap(gateway.folder, stand_in)

    for _ in range(6):  # more than it takes to give a delegate up
        error = (await gateway.run(program("1"), delegate="boxed", **fields))["error"]
        assert error["code"] == "SANDBOX_UNAVAILABLE" and fix in error["message"], error
    assert not agent.got("initialize") and not (tmp_path / "ran").exists()

    (gateway.folder / "bin/bwrap").unlink(missing_ok=True)
    add_tools(gateway.folder)
    assert (await gateway.run(program("1"), delegate="boxed", **fields))["state"] == "completed"


async def test_a_check_of_a_confined_agents_work_is_never_run_bare(boxed, tmp_path):
    desk = await boxed(project={"checks": {"test": f"touch {tmp_path}/ran"}})
    await desk.run("put('a.txt')")
    del desk.gateway.config["delegates"]["boxed"]
    await desk.gateway.reload()

    assert (await desk.gateway.ended(await desk.post("check")))["checks"]
    take_bubblewrap(desk.gateway.folder)
    assert (await desk.gateway.ended(await desk.post("check")))["error"]["code"] == "SANDBOX_UNAVAILABLE"
    assert not (tmp_path / "ran").exists()


async def test_a_folder_whose_settings_cannot_be_guarded_is_refused(boxed):
    desk = await boxed()
    (folder := Path(desk.path)).chmod(0o555)
    error = (await desk.ended("1"))["error"]
    assert error["code"] == "SANDBOX_UNAVAILABLE" and "chmod u+w" in error["message"]

    folder.chmod(0o755)
    assert await desk.run("1") == 1


async def test_an_operator_sees_who_is_confined_and_check_tries_it_from_the_inside(boxed):
    gateway = (await boxed()).gateway
    listed = (await gateway.get("/v1/delegates", who="root"))["items"]
    assert {one["name"]: one["sandboxed"] for one in listed} == {"boxed": True, "bare": False}

    async def checked():
        status, out, _ = await run_command("check", "--json", "--config", gateway.config_path, home=gateway.folder)
        return status, {(one["subject"], one["step"]): one for one in json.loads(out)["findings"]}

    status, findings = await checked()
    assert (status, findings["delegates.boxed", "sandbox"]["result"]) == (0, "ok")
    assert ("delegates.bare", "sandbox") not in findings
    assert not list(gateway.folder.glob("work/sandboxes/*"))  # where the gateway could sweep them up while in use

    gateway.config["delegates"]["boxed"]["sandbox"]["read"] = ["state", "nowhere"]
    gateway.write_config()
    assert (
        f"{gateway.folder}/state, {gateway.folder}/nowhere"
        in (await checked())[1]["delegates.boxed", "sandbox"]["detail"]
    )

    gateway.config["delegates"]["boxed"]["sandbox"] = {"write": ["~"]}
    gateway.write_config()
    assert "the files that your shell runs" in (await checked())[1]["delegates.boxed", "sandbox"]["detail"]

    # One that lets everything through, as a wrapper of the same name might.
    take_bubblewrap(gateway.folder, '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\nshift\nexec "$@"\n')
    status, findings = await checked()
    assert status == 1 and str(gateway.config_path) in findings["delegates.boxed", "sandbox"]["detail"]
    take_bubblewrap(gateway.folder)
    assert "install the package bubblewrap" in (await checked())[1]["delegates.boxed", "sandbox"]["fix"]


@pytest.mark.parametrize("works", [True, False])
async def test_init_turns_it_on_where_it_works(bubblewrap, tmp_path, works):
    add_tools(tmp_path)
    (tmp_path / "bin/codex-acp").symlink_to("/bin/false")
    if not works:
        take_bubblewrap(tmp_path, REFUSING)

    _, _, said = await run_command("init", "--config", tmp_path / "config.toml", home=tmp_path)

    assert tomllib.loads((tmp_path / "config.toml").read_text())["delegates"]["codex"].get("sandbox", False) is works
    assert ("user namespaces" in said) is not works
