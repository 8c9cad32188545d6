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


def start_once(start):
    with start() as relay:
        return relay.start_secs, relay.mib()


def medians(results):
    return [median(column) for column in zip(*results, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--secs", type=float, default=0.5)
    parser.add_argument("--folder", help="where the store goes; it must be a real disk (default: the temporary folder)")
    parser.add_argument("--beside", metavar="PYTHON", help="also run the gateway that this interpreter has installed")
    options = parser.parse_args()
    secs = options.secs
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
        few = max(3, options.rounds // 5)  # for the figures that are no ratio of CPU
        starts = harness.interleaved(start_once, starters, few)
        relays = {name: stack.enter_context(start()) for name, start in starters.items()}
        alone = harness.interleaved(lambda one: uvloop.run(measure(one, 1, secs)), relays | {"none": upstream}, few)
        crowded = harness.interleaved(lambda one: uvloop.run(measure(one, 64, secs)), relays, options.rounds)
        syncs = 2 * sync_millis(folder)

    direct = medians(alone.pop("none"))[2]
    print("| Connections | Relay | CPU per task, µs | Tasks per second | p50, ms | p99, ms |\n" + "|---" * 6 + "|")
    for count, rounds in ((1, alone), (64, crowded)):
        for name, results in rounds.items():
            print("| {} | {} | {:.0f} | {:.0f} | {:.1f} | {:.1f} |".format(count, name, *medians(results)))
    ready = {name: medians(results) for name, results in starts.items()}
    for name, (start_secs, mib) in ready.items():
        print(
            f"{name}: adds {medians(alone[name])[2] - direct:.2f} ms, ready in {start_secs:.2f} s, {mib:.0f} MiB idle"
        )
    print(f"the gateway's two syncs take {syncs:.2f} ms on this disk")
    cpu = {name: [result[0] for result in results] for name, results in crowded.items()}
    ours = cpu.pop("ldp-gateway")
    over = {name: harness.ratio(f"CPU at 64 connections / {name}", ours, theirs) for name, theirs in cpu.items()}
    harness.judge(
        ("CPU at 64 connections / bare proxy", over["bare proxy"], 2.5),
        ("CPU at 64 connections / a sixth of the SDK relay's", 6 * over["SDK relay"], 1),
        ("idle MiB", ready["ldp-gateway"][1], 90),
        ("start time / bare proxy", ready["ldp-gateway"][0] / ready["bare proxy"][0], 3),
    )


if __name__ == "__main__":
    main()
