"""What a restart costs those who watch running turns, and what a keeper costs all the time."""

import asyncio
import json
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import psutil
import uvloop
from peers import SECRET

from gateway.client import Client

TICKING = str(Path(__file__).with_name("ticking_agent.py"))
COMMAND = json.dumps([sys.executable, TICKING])
AGENT = f"delegates.tick = {{ command = {COMMAND}, settle_secs = 0, mode_warning = false, max_concurrent = 8 }}"
TURNS, ROUNDS = 8, 3
CHUNKS, PAUSE_SECS = 300, 0.05


def plain_start_secs(folder):
    with harness.gateway(folder, AGENT) as gateway:
        return gateway.start_secs


def keeper_mib(folder):
    """Its own memory is what it shares with no other process."""
    ticking = [one for one in psutil.process_iter(["cmdline", "cwd"]) if (one.info["cmdline"] or [])[1:] == [TICKING]]
    agents = [one for one in ticking if Path(one.info["cwd"] or "/").is_relative_to(folder.resolve())]
    assert len(agents) >= TURNS
    return max(psutil.Process(agent.ppid()).memory_full_info().uss for agent in agents) / 2**20


async def watch(client, task, arrivals, streaming):
    async for event in client.events(task.session, task=task.id):
        if event.kind == "text":
            arrivals.append(time.perf_counter())
            streaming.set()
    return await client.result(task.id)


async def restart(gateway, config):
    """The longest pause of any watcher, the largest keeper, and how many turns did not run through it whole."""
    async with Client(gateway.url, SECRET) as client:
        tasks = [await client.submit("tick", f"{CHUNKS} {PAUSE_SECS}") for _ in range(TURNS)]
        arrivals, streaming = [[] for _ in tasks], [asyncio.Event() for _ in tasks]
        watching = asyncio.gather(*map(watch, [client] * TURNS, tasks, arrivals, streaming))
        await asyncio.wait_for(asyncio.gather(*(one.wait() for one in streaming)), 60)
        mib = keeper_mib(config.parent)
        command = await asyncio.create_subprocess_exec(sys.executable, "-m", "gateway", "restart", "--config", config)
        assert await command.wait() == 0
        restarted_at, ended = time.perf_counter(), await watching
    broken = sum(
        bool(task.error) or len(task.output["text"].split()) != CHUNKS or times[-1] < restarted_at
        for task, times in zip(ended, arrivals, strict=True)
    )
    return max(later - earlier for times in arrivals for earlier, later in pairwise(times)), mib, broken


def main():
    starts, rounds = [], []
    with TemporaryDirectory() as scratch:
        for number in range(ROUNDS):
            folder = Path(scratch, str(number))
            starts.append(plain_start_secs(folder))
            with harness.gateway(folder, AGENT) as gateway:
                rounds.append(uvloop.run(restart(gateway, folder / "config.toml")))
    pauses, mibs, broken = zip(*rounds, strict=True)
    print(f"a plain start: {median(starts):.2f} s; the longest pause of {TURNS} watchers: {median(pauses):.2f} s")
    harness.judge(
        ("turns that broke, or did not outlast the restart", sum(broken), 0),
        ("a watcher's pause over a plain start", median(pauses) / median(starts), 2),
        ("a keeper's own memory, MiB", max(mibs), 10),
    )


if __name__ == "__main__":
    main()
