"""What the event log costs: on a long session, for each idle watcher, and from an agent's chunk to a watcher."""

import argparse
import asyncio
import json
import resource
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import uvloop
from peers import SECRET

from gateway.client import Client

COMMAND = json.dumps([sys.executable, str(Path(__file__).with_name("ticking_agent.py"))])
AGENT = f"delegates.tick = {{ command = {COMMAND}, settle_secs = 0, mode_warning = false }}"
WATCHERS = 2000


async def session_of(client, events):
    """Turns of 47 chunks, which are 50 events each."""
    session = (await client.create_session()).id
    for _ in range(events // 50):
        await client.submit("tick", "47 0 apart", session=session, wait=60)
    assert (await client.session(session)).head == events
    return session


async def timed(call):
    began = time.perf_counter()
    await call
    return (time.perf_counter() - began) * 1e3


async def growth(small, large):
    """Median milliseconds to append a turn, and to read the last 50 events; in stores of their own, interleaved."""
    long_session, times = await session_of(large, 100_000), {}
    for _ in range(10):
        sessions = {100: (small, await session_of(small, 100)), 100_000: (large, long_session)}
        for _ in range(10):
            for size, (client, session) in sessions.items():
                turn = await timed(client.submit("tick", "1 0", session=session, wait=60))
                head = (await client.session(session)).head
                tail = await timed(client.event_page(session, after=head - 50))
                times.setdefault(size, []).append((turn, tail))
    return {size: [median(column) for column in zip(*pairs, strict=True)] for size, pairs in times.items()}


async def watch_idly(url, session):
    reader, writer = await asyncio.open_connection(*url.removeprefix("http://").split(":"))
    headers = f"Host: localhost\r\nAuthorization: Bearer {SECRET}\r\nAccept: text/event-stream\r\n"
    writer.write(f"GET /v1/sessions/{session}/events HTTP/1.1\r\n{headers}\r\n".encode())
    await reader.readuntil(b"task_ended")
    return writer


async def chunk_delays(client, session):
    task, delays = await client.submit("tick", "1000 0.01", session=session), []
    async for event in client.events(session, task=task.id):
        if event.kind == "text":
            delays += [(time.time() - float(sent)) * 1e3 for sent in event.data["text"].split()]
    return delays


async def measure(small, large):
    async with Client(small.url, SECRET) as client, Client(large.url, SECRET) as other:
        quiet, live = await session_of(client, 50), await session_of(client, 50)
        before = small.mib()
        watchers = [await watch_idly(small.url, quiet) for _ in range(WATCHERS)]
        kib_each = (small.mib() - before) * 1024 / WATCHERS
        delays = await chunk_delays(client, live)
        for watcher in watchers:
            watcher.close()
        return kib_each, delays, await growth(client, other)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the stores go; it must be a real disk (default: the temporary folder)")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * WATCHERS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(TemporaryDirectory(dir=options.folder))) for _ in range(2)]
        gateways = [stack.enter_context(harness.gateway(folder, AGENT)) for folder in folders]
        kib_each, delays, times = uvloop.run(measure(*gateways))
    for size, (turn, tail) in times.items():
        print(f"at {size} events: a turn takes {turn:.1f} ms, and the tail {tail:.1f} ms")
    print(f"chunk to watcher at p50: {median(delays):.1f} ms")
    harness.judge(
        ("appending a turn, at 100,000 events / at 100", times[100_000][0] / times[100][0], 1.5),
        ("reading the tail, at 100,000 events / at 100", times[100_000][1] / times[100][1], 1.5),
        ("KiB for each idle watcher", kib_each, 30),
        ("chunk to watcher at p99, ms", harness.percentile(delays, 0.99), 25),
    )


if __name__ == "__main__":
    main()
