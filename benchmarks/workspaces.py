"""What opening a session costs on a 5,000-file repository, alone and twenty at once beside plain relays."""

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

FILES, ROUNDS, AT_ONCE = 5000, 9, 20


def git(repository, *arguments):
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test"]
    subprocess.run(["git", *who, *map(str, arguments)], cwd=repository, check=True, capture_output=True)


def make_repository(path):
    for number in range(FILES):
        (file := path / f"part{number % 100}/file{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line of file {number}\n" * 50)
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "All"), ("gc",)):
        git(path, *arguments)


async def measure(url, repository):
    async with Client(url, SECRET) as client:
        plain, ours, relays = [], [], []
        for number in range(ROUNDS):
            os.sync()  # so that neither pays for the other's writes
            began = time.perf_counter()
            git(repository, "worktree", "add", "-b", f"plain{number}", repository.with_name(f"plain{number}"))
            plain.append(time.perf_counter() - began)
            os.sync()
            began = time.perf_counter()
            await client.create_session(project="app")
            ours.append(time.perf_counter() - began)
        opening = asyncio.gather(*(client.create_session(project="app") for _ in range(AT_ONCE)))
        while not opening.done():
            began = time.perf_counter()
            assert (await client.submit(SKILL, "x", wait=30)).state == "completed"
            relays.append((time.perf_counter() - began) * 1e3)
        whole = [len(list(Path(one.workspace.path).glob("part*/*"))) == FILES for one in opening.result()]
        return median(plain), median(ours), relays, whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the repository goes (default: the temporary folder)")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=parser.parse_args().folder)))
        make_repository(folder / "app")
        upstream = stack.enter_context(harness.peer("delegate", folder)).url
        tables = f'delegates.d = {{ url = "{upstream}", secret = "{SECRET}" }}\nprojects.app.path = "app"'
        gateway = stack.enter_context(harness.gateway(folder, tables))
        plain, ours, relays, whole = uvloop.run(measure(gateway.url, folder / "app"))
    print(f"git worktree add: {plain * 1e3:.0f} ms; opening a session: {ours * 1e3:.0f} ms")
    print(f"relays while {AT_ONCE} opened: {len(relays)}, p50 {median(relays):.0f} ms, longest {max(relays):.0f} ms")
    harness.judge(
        ("opening a session / git worktree add", ours / plain, 1.5),
        (f"sessions of {AT_ONCE} that are not whole", whole.count(False), 0),
    )


if __name__ == "__main__":
    main()
