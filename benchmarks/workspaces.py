"""What opening a session and a turn's checkpoint cost, beside plain git, at 5,000 and 50,000 files."""

import argparse
import asyncio
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import uvloop
from peers import SECRET, SKILL

from gateway.client import Client
from gateway.config.schema import Project
from gateway.model.workspaces import WorkspaceRecord
from gateway.workspaces import checkpoints
from gateway.workspaces.git import Git
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree

ROUNDS = {5000: 9, 50_000: 5}  # by the number of files
CHECKPOINTS, AT_ONCE = 21, 20


def git(repository, *arguments):
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test", "-c", "gc.auto=0"]
    subprocess.run(["git", *who, *map(str, arguments)], cwd=repository, check=True, capture_output=True)


def make_repository(path, files):
    for number in range(files):
        (file := path / f"part{number % (files // 50)}/file{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line of file {number}\n" * 50)
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "All"), ("gc",)):
        git(path, *arguments)


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


async def open_sessions(client, repository, rounds):
    plain, ours = [], []
    for number in range(rounds):
        os.sync()  # so that neither pays for the other's writes
        folder = repository.with_name(f"plain{number}")
        plain.append(timed(git, repository, "worktree", "add", "-b", folder.name, folder))
        os.sync()
        began = time.perf_counter()
        session = await client.create_session(project="app")
        ours.append(time.perf_counter() - began)
    return median(plain), median(ours), Path(session.workspace.path), folder


def take_checkpoints(repository, path, twin):
    """As at the end of a turn. `git status` runs in a twin, as it would otherwise tidy the index for us."""
    runner, plain, ours = Git(300, 0), [], []
    git_dir = Repository(runner, Project(path=repository)).git_dir
    worktree = Worktree(runner, WorkspaceRecord(path=str(path), git_dir=git_dir))
    time.sleep(2)  # as a turn takes. Within a second of a checkout, any git reads every file
    for number in range(CHECKPOINTS):
        for folder in (path, twin):
            (folder / "part0/file0.txt").write_text(f"change {number}\n")
        plain.append(timed(git, twin, "status"))
        ours.append(timed(checkpoints.take, worktree))
    return median(plain), median(ours)


async def relay_beside_openings(client, files):
    opening, relays = asyncio.gather(*(client.create_session(project="app") for _ in range(AT_ONCE))), []
    while not opening.done():
        began = time.perf_counter()
        assert (await client.submit(SKILL, "x", wait=30)).state == "completed"
        relays.append((time.perf_counter() - began) * 1e3)
    print(f"relays while {AT_ONCE} opened: {len(relays)}, p50 {median(relays):.0f} ms, longest {max(relays):.0f} ms")
    return sum(len(list(Path(one.workspace.path).glob("part*/*"))) != files for one in opening.result())


async def measure(url, repository, files):
    async with Client(url, SECRET) as client:
        add, opening, path, twin = await open_sessions(client, repository, ROUNDS[files])
        status, checkpoint = take_checkpoints(repository, path, twin)
        print(f"{files} files: git worktree add {add * 1e3:.0f} ms, opening a session {opening * 1e3:.0f} ms")
        print(f"{files} files: git status {status * 1e3:.0f} ms, a checkpoint {checkpoint * 1e3:.0f} ms")
        figures = [
            (f"opening a session / git worktree add, {files} files", opening / add, 1.5),
            (f"a checkpoint / git status, {files} files", checkpoint / status, 3),
        ]
        if files == min(ROUNDS):
            figures.append((f"sessions of {AT_ONCE} that are not whole", await relay_beside_openings(client, files), 0))
        return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the repository goes (default: the temporary folder)")
    parser.add_argument("--files", type=int, choices=ROUNDS, help="only this size")
    arguments, figures = parser.parse_args(), []
    for files in [arguments.files] if arguments.files else ROUNDS:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(dir=arguments.folder)))
            make_repository(folder / "app", files)
            upstream = stack.enter_context(harness.peer("delegate", folder)).url
            tables = f'delegates.d = {{ url = "{upstream}", secret = "{SECRET}" }}\nprojects.app.path = "app"'
            gateway = stack.enter_context(harness.gateway(folder, tables))
            figures += uvloop.run(measure(gateway.url, folder / "app", files))
    harness.judge(*figures)


if __name__ == "__main__":
    main()
