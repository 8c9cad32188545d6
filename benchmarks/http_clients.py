"""What one request of 1 KiB costs the links' HTTP client, beside aiohttp's `ClientSession`."""

import argparse
import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import harness
import uvloop
from yarl import URL

from gateway.links.http_client import HttpClient

BODY, HEADERS = bytes(1024), {"Content-Type": "application/json"}


@asynccontextmanager
async def ours(url):
    client = HttpClient(url, HEADERS, 10)

    async def post():
        with await client.request("POST", "/", {}, BODY) as response:
            return await response.read(2**20)

    yield post
    client.close()


@asynccontextmanager
async def session(url):
    lean = {"cookie_jar": aiohttp.DummyCookieJar(), "timeout": aiohttp.ClientTimeout(connect=10)}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=HEADERS, **lean) as client:

        async def post():
            async with client.post(url, data=BODY, allow_redirects=False) as response:
                return await response.read()

        yield post


CLIENTS = {"HttpClient": ours, "ClientSession": session}


async def measure(client, url, connections, requests):
    """This process's CPU microseconds per request."""
    async with client(url) as post:

        async def repeat(times):
            for _ in range(times):
                assert await post() == BODY

        for times in (2, requests // connections):  # the first pass opens the connections
            began = time.process_time()
            await asyncio.gather(*(repeat(times) for _ in range(connections)))
        return (time.process_time() - began) / (times * connections) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--requests", type=int, default=1280)
    options = parser.parse_args()
    rounds = {(count, name): [] for count in (1, 64) for name in CLIENTS}
    with TemporaryDirectory() as folder, harness.peer("echo", Path(folder)) as server:
        for _ in range(options.rounds):  # interleaved, so that a noisy moment hits all alike
            for (count, name), results in rounds.items():
                results.append(uvloop.run(measure(CLIENTS[name], URL(server.url), count, options.requests)))
    cpu = {key: median(results) for key, results in rounds.items()}
    for (count, name), micros in cpu.items():
        print(f"{name} at {count} connections: {micros:.0f} µs")
    harness.judge(("CPU at 64 connections / ClientSession's", cpu[64, "HttpClient"] / cpu[64, "ClientSession"], 0.7))


if __name__ == "__main__":
    main()
