"""What relaying a 1 KiB message from A2A to A2A costs, beside a bare proxy and a relay on the A2A SDK.

It needs the SDK that .ci/install-peers installs.
"""

import argparse
import asyncio
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import harness
import msgspec
import uvloop
from peers import SECRET
from relay import client

PARTS, CONNECTIONS = [{"text": "x" * 1024}], 64
HEADERS = {"Authorization": f"Bearer {SECRET}", "A2A-Version": "1.0", "Content-Type": "application/json"}
SDK = Path(__file__).parents[1] / ".agents/peers/python-1/bin/python"


async def measure(relay, secs):
    """CPU microseconds per task. Each message opens a context of its own."""
    async with client() as http:

        async def send_until(end):
            count = 0
            while time.perf_counter() < end:
                message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": PARTS}
                call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
                async with http.post(relay.url + "/a2a", data=msgspec.json.encode(call), headers=HEADERS) as response:
                    reply = msgspec.json.decode(await response.read())
                assert "result" in reply and reply["result"]["task"]["artifacts"][0]["parts"] == PARTS, reply
                count += 1
            return count

        for duration in (0.3, secs):  # the first pass warms connections up
            cpu, end = relay.cpu_secs(), time.perf_counter() + duration
            count = sum(await asyncio.gather(*(send_until(end) for _ in range(CONNECTIONS))))
            before = 0
            while (now := relay.cpu_secs()) > before + 0.015:  # what it has put off, such as indexing, counts too
                before = now
                await asyncio.sleep(0.6)
        return (relay.cpu_secs() - cpu) / count * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--secs", type=float, default=1)
    parser.add_argument("--beside", metavar="PYTHON", help="also run the gateway that this interpreter has installed")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        agent = stack.enter_context(harness.peer("a2a_agent", folder))
        table = f'delegates.d = {{ url = "{agent.url}", protocol = "a2a" }}'
        starters = {
            "bare proxy": harness.peer("proxy", folder, agent.url),
            "ldp-gateway": harness.gateway(folder, table),
            "SDK relay": harness.peer("a2a_sdk", folder, agent.url, python=SDK),
        }
        if options.beside:
            starters["beside"] = harness.gateway(folder / "beside", table, python=options.beside)
        relays = {name: stack.enter_context(starter) for name, starter in starters.items()}
        idle_mib = relays["ldp-gateway"].mib()
        cpu = harness.interleaved(lambda one: uvloop.run(measure(one, options.secs)), relays, options.rounds)
    for name, micros in cpu.items():
        print(f"{name}: {median(micros):.0f} µs of CPU per task")
    ours = cpu.pop("ldp-gateway")
    over = {name: harness.ratio(f"CPU / {name}", ours, theirs) for name, theirs in cpu.items()}
    harness.judge(
        ("CPU / bare proxy", over["bare proxy"], 3.5),
        ("CPU / a third of the SDK relay's", 3 * over["SDK relay"], 1),
        ("idle MiB", idle_mib, 90),
    )


if __name__ == "__main__":
    main()
