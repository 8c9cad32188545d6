"""What relaying a signed 1 KiB task costs, beside a bare proxy and a relay on the reference SDK."""

import argparse
import asyncio
import os
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import aiohttp
import harness
import uvloop
from peers import SECRET, SKILL

from protocol import jsontext, ldp

INPUT = jsontext.raw({"task_type": "echo", "instruction": "x" * 987})
GATE = ldp.Gate(SECRET.encode())


async def exchange(http, url, body, session, signer=None, headers=None):
    message = ldp.new_envelope(
        body, sender="load", to=url, now=datetime.now(UTC), session_id=session, payload_mode=ldp.SEMANTIC_FRAME
    )
    url, data = url + "/ldp/messages", GATE.seal(message)
    async with http.post(url, data=data, headers=signer.request("POST", url, data) if signer else headers) as response:
        return ldp.read_envelope(await response.read()).body


async def open_session(http, relay, signer=None):
    config = jsontext.raw({"trust_domain": "default", "preferred_payload_modes": ldp.MODES})
    return (await exchange(http, relay.url, ldp.SessionPropose(config), str(uuid4()), signer)).session_id


def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def measure(relay, connections, secs, signer=None, payload=INPUT):
    """CPU microseconds per task, tasks per second, and p50 and p99 in milliseconds."""
    async with client() as http:
        session, latencies = await open_session(http, relay, signer), []

        async def submit_until(end):
            while (began := time.perf_counter()) < end:
                reply = await exchange(http, relay.url, ldp.TaskSubmit(str(uuid4()), SKILL, payload), session, signer)
                assert reply.output == payload, reply
                latencies.append(time.perf_counter() - began)

        for duration in (0.3, secs):  # the first pass warms connections up
            latencies.clear()
            cpu, began = relay.cpu_secs(), time.perf_counter()
            await asyncio.gather(*(submit_until(began + duration) for _ in range(connections)))
        count, took = len(latencies), time.perf_counter() - began
        p50, p99 = (harness.percentile(latencies, share) * 1e3 for share in (0.5, 0.99))
        return (relay.cpu_secs() - cpu) / count * 1e6, count / took, p50, p99


def sync_millis(folder):
    """What it takes this disk to append and sync a small commit."""
    times = []
    with open(folder / "sync", "wb", buffering=0) as file:
        for _ in range(300):
            began = time.perf_counter()
            file.write(bytes(16 * 1024))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return median(times) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--secs", type=float, default=3)
    parser.add_argument("--folder", help="where the store goes; it must be a real disk (default: the temporary folder)")
    parser.add_argument("--beside", metavar="PYTHON", help="also run the gateway that this interpreter has installed")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=options.folder)))
        upstream = stack.enter_context(harness.peer("delegate", folder))
        starters = {
            "bare proxy": lambda: harness.peer("proxy", folder, upstream.url),
            "ldp-gateway": lambda: harness.gateway(folder, harness.relaying_to(upstream)),
            "SDK relay": lambda: harness.peer("sdk", folder, upstream.url),
        }
        if options.beside:
            tables = harness.relaying_to(upstream)
            starters["beside"] = lambda: harness.gateway(folder / "beside", tables, python=options.beside)
        starts, idle_mib = {name: [] for name in starters}, {}
        for _ in range(options.rounds):
            for name, start in starters.items():
                with start() as relay:
                    starts[name].append(relay.start_secs)
                    idle_mib[name] = relay.mib()
        relays = {"none": upstream} | {name: stack.enter_context(start()) for name, start in starters.items()}
        rounds = {(count, name): [] for count in (1, 64) for name in relays if (count, name) != (64, "none")}
        for _ in range(options.rounds):  # interleaved, so that a noisy moment hits all alike
            for (count, name), results in rounds.items():
                results.append(uvloop.run(measure(relays[name], count, options.secs)))
        syncs = 2 * sync_millis(folder)

    figures = {key: [median(column) for column in zip(*results, strict=True)] for key, results in rounds.items()}
    direct = figures.pop((1, "none"))[2]
    print("| Connections | Relay | CPU per task, µs | Tasks per second | p50, ms | p99, ms |\n" + "|---" * 6 + "|")
    for (count, name), (cpu, rate, p50, p99) in figures.items():
        print(f"| {count} | {name} | {cpu:.0f} | {rate:.0f} | {p50:.1f} | {p99:.1f} |")
    for name in starters:
        added = figures[1, name][2] - direct
        print(f"{name}: adds {added:.2f} ms, ready in {median(starts[name]):.2f} s, {idle_mib[name]:.0f} MiB idle")
    print(f"the gateway's two syncs take {syncs:.2f} ms on this disk")
    for count in (1, 64) if options.beside else ():
        pairs = zip(rounds[count, "ldp-gateway"], rounds[count, "beside"], strict=True)
        ratios = sorted(ours[0] / theirs[0] for ours, theirs in pairs)
        spread = f"rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"CPU per task at {count} connections / the gateway beside it: {median(ratios):.2f} ({spread})")
    cpu = {name: figures[64, name][0] for name in starters}
    harness.judge(
        ("CPU at 64 connections / bare proxy", cpu["ldp-gateway"] / cpu["bare proxy"], 2.5),
        ("CPU at 64 connections / a sixth of the SDK relay's", 6 * cpu["ldp-gateway"] / cpu["SDK relay"], 1),
        ("idle MiB", idle_mib["ldp-gateway"], 90),
        ("start time / bare proxy", median(starts["ldp-gateway"]) / median(starts["bare proxy"]), 3),
    )


if __name__ == "__main__":
    main()
