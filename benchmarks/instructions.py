"""The Python bytecode instructions that a relay runs for each task, and where. A busy machine hardly moves that."""

import argparse
import asyncio
import json
import os
import re
import signal
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import harness
import uvloop
from peers import SKILL
from relay import INPUT, client, exchange, open_session

from protocol import ldp

CONNECTIONS, WAVES = 64, 6
PART = re.compile(r".*/(?:site-packages/(?!gateway|protocol)|(?=gateway/|protocol/))((?:gateway/(?:core/)?)?\w+)")


def counts_of(relay):
    file = Path(os.environ["COUNTS"])
    file.unlink(missing_ok=True)
    relay.process.send_signal(signal.SIGWINCH)
    while not file.exists():
        time.sleep(0.01)
    counts = Counter()
    for path, function, number in json.loads(file.read_text()):
        counts[path, function] += number
    return counts


async def per_task(relay):
    """By function; and apart, the sum of the functions that run when it is idle too, as that grows with time."""
    async with client() as http:
        session = await open_session(http, relay)

        async def submit():
            reply = await exchange(http, relay.url, ldp.TaskSubmit(str(uuid4()), SKILL, INPUT), session)
            assert reply.output == INPUT, reply

        async def submit_in_waves(count):
            for _ in range(count):
                await asyncio.gather(*(submit() for _ in range(CONNECTIONS)))

        counts_of(relay)
        await submit_in_waves(2)
        await asyncio.sleep(2)  # for what it has put off
        before = counts_of(relay)
        await asyncio.sleep(3)
        idle = counts_of(relay)
        await submit_in_waves(WAVES)
        await asyncio.sleep(1)
        counts = Counter({place: number / CONNECTIONS / WAVES for place, number in (counts_of(relay) - idle).items()})
    return counts, sum(counts.pop(place, 0) for place in idle - before)


def show(name, counts, unsure, functions):
    parts = Counter()
    for (path, _), number in counts.items():
        parts[found[1] if (found := PART.match(path)) else "the standard library"] += number
    print(f"{name}: {counts.total():.0f} instructions per task, in {sum(n >= 1 for n in counts.values())} functions")
    print(f"and at most {unsure:.0f} more in the timers and waits that it also runs when idle")
    print(", ".join(f"{part} {number:.0f}" for part, number in parts.most_common() if number >= 50))
    for (path, function), number in counts.most_common(functions):
        print(f"{number:6.0f} {function} ({Path(path).name})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=3, help="how many of the dearest to list")
    parser.add_argument("--beside", metavar="PYTHON", help="also run the gateway that this interpreter has installed")
    options = parser.parse_args()
    with TemporaryDirectory() as name, harness.peer("delegate", folder := Path(name)) as upstream:
        os.environ.update(PYTHONPATH=str(Path(__file__).with_name("counter")), COUNTS=str(folder / "counts"))
        tables = harness.relaying_to(upstream)
        starters = {
            "bare proxy": harness.peer("proxy", folder, upstream.url),
            "ldp-gateway": harness.gateway(folder, tables),
        }
        if options.beside:
            starters["beside"] = harness.gateway(folder / "beside", tables, python=options.beside)
        for name, starter in starters.items():
            with starter as relay:
                show(name, *uvloop.run(per_task(relay)), options.functions)


if __name__ == "__main__":
    main()
