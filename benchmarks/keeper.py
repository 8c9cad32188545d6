"""What a keeper costs: its memory beside its buffer, and its CPU and the client's for each line of a flood."""

import asyncio
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import psutil
import uvloop

from gateway.processes.keepers import Keepers
from gateway.processes.spec import KeeperLimits, LaunchSpec

LINES, ROUNDS, KEPT_MIB = 20_000, 30, 16
AGENT = rf"""
import os, sys
print(os.getppid(), flush=True)
for _ in sys.stdin:
    os.write(1, (b'x' * 199 + b'\n') * {LINES})
"""


class Counter:
    def __init__(self):
        self.awaited, self.reached = 1, asyncio.Queue()

    def on_line(self, number, line):
        if number == self.awaited:
            self.awaited += LINES
            self.reached.put_nowait(line)

    def on_batch(self, unfinished_bytes, secs):
        pass

    def on_end(self, ending):
        pass


async def measure(folder):
    limits, counter = KeeperLimits(2**20, KEPT_MIB * 2**20, 0), Counter()
    process = await Keepers(folder).start(LaunchSpec([sys.executable, "-c", AGENT], {}, folder), limits, counter)
    keeper = psutil.Process(int(await counter.reached.get()))
    process.hold("turn", limits)
    memory, keeper_began, began = [keeper.memory_full_info().uss], sum(keeper.cpu_times()[:2]), time.process_time()
    for _ in range(ROUNDS):
        process.write(b"\n")
        await counter.reached.get()
        process.committed(process.last_line)
        memory.append(keeper.memory_full_info().uss)
    secs = {"keeper": sum(keeper.cpu_times()[:2]) - keeper_began, "client": time.process_time() - began}
    await process.stop()
    return memory, secs


def main():
    with TemporaryDirectory() as folder:
        memory, secs = uvloop.run(measure(Path(folder)))
    for name, spent in secs.items():
        print(f"CPU of the {name} for each line: {spent / LINES / ROUNDS * 1e6:.1f} µs")
    harness.judge(
        ("MiB of an idle keeper's own", memory[0] / 2**20, 10),
        ("MiB beside a full buffer", max(memory) / 2**20 - KEPT_MIB, 10),
    )


if __name__ == "__main__":
    main()
