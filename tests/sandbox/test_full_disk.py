"""A disk that is full for a moment fails no task."""

import shutil
from pathlib import Path

import pytest

from tests.chaos.disk import SmallDisk
from tests.support.gateway import COMMAND
from tests.support.sandbox import program, value_of
from tests.support.waiting import until


def with_tmpfs(repo, path, options):
    """A command for the gateway, which alone sees that mount."""
    path.mkdir()
    mounted = f'{shutil.which("mount")} -t tmpfs -o {options} tmpfs {path} && exec {COMMAND} "$@"'
    unshared = f"exec {shutil.which('unshare')} -rm /bin/sh -c '{mounted}' sh \"$@\""
    return str(repo.script("../in-a-namespace", unshared))


async def test_a_sandbox_does_not_start_while_there_is_no_room_to_guard_its_settings(boxed, repo, tmp_path):
    own = tmp_path / "own"
    gateway = (await boxed(settings={"cwd": str(own)}, command=with_tmpfs(repo, own, "nr_inodes=32"))).gateway
    inside = Path(f"/proc/{gateway.process.pid}/root{own}")
    with pytest.raises(OSError, match="No space"):
        for number in range(32):
            (inside / f"ballast-{number}").touch()

    task = await gateway.submit(program("sh('rm ballast-*')\ncan(put, '.claude/settings.json')"), delegate="boxed")
    assert (await gateway.get(f"/v1/tasks/{task['id']}", wait=2))["state"] in ("queued", "running")
    for path in inside.glob("ballast-*"):
        path.unlink()
    assert value_of(await gateway.ended(task)) is False


async def test_a_sandbox_a_check_and_a_race_wait_for_room(boxed, repo, tmp_path):
    work = tmp_path / "small"
    # The check fills the disk, so that git cannot look at the files after it.
    filling = "[ -e .cache ] || { mkdir .cache; echo '*' > .cache/.gitignore; yes > .cache/ballast; true; }"
    desk = await boxed(
        project={"checks": {"test": filling}},
        command=with_tmpfs(repo, work, "size=8m"),
        gateway={"workspace_dir": str(work)},
        limits={"retry_secs": 30},
    )
    gateway, inside = desk.gateway, Path(f"/proc/{desk.gateway.process.pid}/root")

    (disk := SmallDisk(Path(f"{inside}{work}"))).fill(None)
    task = await gateway.submit(program("1"), delegate="boxed")
    await until(lambda: gateway.logged("task_requeued") or gateway.logged("task_ended"))
    disk.free(None)
    assert value_of(await gateway.ended(task)) == 1

    async def has_run_its_check():
        return await gateway.events(desk.session["id"], "command_ended")

    task = await desk.submit("put('a.txt')", verify={})
    await until(has_run_its_check)
    assert (await gateway.get(f"/v1/tasks/{task['id']}", wait=2))["state"] == "running"
    Path(f"{inside}{desk.path}/.cache/ballast").unlink()
    assert [check["passed"] for check in (await gateway.ended(task))["checks"]] == [True]

    # There is room for the notes of a candidate's worktree, and not for its files.
    await desk.run("put('large.txt', 'x' * 2**20)")
    (spare := disk.path / "spare").write_bytes(bytes(2**18))
    disk.fill(None)
    spare.unlink()
    race = await desk.submit("1", delegate=None, candidates={"delegates": ["bare", "boxed"], "run": "in_turn"})
    await gateway.reaches(race, "running")
    assert (await gateway.get(f"/v1/tasks/{race['id']}", wait=2))["state"] == "running"
    disk.free(None)
    race = await gateway.ended(race)
    assert (race["state"], race["warnings"]) == ("completed", [])
