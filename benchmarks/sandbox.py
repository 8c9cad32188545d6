"""What the sandbox adds to an agent's start: the same quick agent with and without one, in turns. Needs bubblewrap.

A start is a new session's first turn, with no spare. The agent is the tests' scripted one, so nearly all of the
difference is the sandbox's. Turns on a project also pay for its private repository and for confining git.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import uvloop
from peers import SECRET
from workspaces import make_repository

from gateway.client import Client

sys.path.append(str(Path(__file__).parent.parent))
from tests.support.agents import ScriptedAgent
from tests.support.gateway import toml

ROUNDS, FILES = 30, 1000
EDIT = "open('new.txt', 'a').write('more'); say('done')"


async def measure(url):
    times = defaultdict(list)
    async with Client(url, SECRET) as client:

        async def turn(name, delegate, session):
            began = time.perf_counter()
            task = await client.submit("work", EDIT, delegate=delegate, session=session.id, wait=60)
            times[name, delegate].append((time.perf_counter() - began) * 1e3)
            assert task.state == "completed", task.error

        for _ in range(ROUNDS):
            for delegate in ("bare", "boxed"):
                plain, on_project = await client.create_session(), await client.create_session(project="app")
                await turn("a start", delegate, plain)
                await turn("a first turn on a project", delegate, on_project)
                await turn("a later turn on a project", delegate, on_project)
                for session in (plain, on_project):
                    await client.close_session(session.id, force=True)
    return {key: median(values) for key, values in times.items()}


def make_home(home, entries):
    """Hiding a credential there takes a mount for each entry beside it."""
    for parent in (home, home / ".config"):
        parent.mkdir()
        for number in range(entries):
            (parent / f"entry-{number}").mkdir()
    return str(home)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=50, help="in the home, and as many again in its .config")
    parser.add_argument("--home", choices=("read", "hidden"), default="read")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        os.environ["HOME"] = make_home(Path(name, "home"), options.entries)
        make_repository((folder := Path(name)) / "app", FILES)
        bare = ScriptedAgent(folder).settings(env={"LEDGER": "/dev/null"})
        boxed = bare | {"sandbox": {"home": options.home}}
        tables = f'delegates = {toml({"bare": bare, "boxed": boxed})}\nprojects.app.path = "app"'
        with harness.gateway(folder, tables) as server:
            ms = uvloop.run(measure(server.url))
    for name in dict(ms.keys()):
        print(f"{name}: {ms[name, 'bare']:.0f} ms bare, {ms[name, 'boxed']:.0f} ms in a sandbox")
    bare, boxed = ms["a start", "bare"], ms["a start", "boxed"]
    harness.judge(("ms that the sandbox adds to a start", boxed - bare, max(150, round(bare / 10))))


if __name__ == "__main__":
    main()
