"""How the time to open a session in the console grows with its length, and what the console weighs. Needs Chromium."""

import asyncio
import gzip
import shutil
import urllib.request
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
from events import AGENT
from peers import SECRET
from playwright.async_api import async_playwright

import gateway
from gateway.client import Client

ROUNDS = 15
FLAGS = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Each shape's sessions, by their events, as (turns, chunks). A turn is three events more than its chunks.
SHAPES = {
    "turns of 50 events": {100: (2, 47), 10_000: (200, 47)},
    "one turn": {100: (1, 97), 10_000: (1, 9997)},
}

# From following a session's link to the frame after the one that has every turn's prompt and the last chunk.
# The page is already loaded, as loading it would add the same time to both sizes and flatter their ratio.
STOPWATCH = """async ([session, lastChunk]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const isOpen = () =>
        document.querySelector(".turn:last-child > .markdown")?.textContent.includes(lastChunk) &&
        [...document.querySelectorAll(".said")].every((prompt) => prompt.querySelector(".verbatim"));
    const began = performance.now();
    location.hash = `/sessions/${session}`;
    while (!isOpen()) await frame();
    await frame();
    return performance.now() - began;
}"""


async def session_of(client, events, turns, chunks):
    """Its id, and its last chunk."""
    session = (await client.create_session()).id
    for _ in range(turns):
        task = await client.submit("tick", f"{chunks} 0 apart", session=session, wait=60)
    assert (await client.session(session)).head == events
    return session, task.output["text"].split()[-1]


async def opening_ms(page, session):
    await page.get_by_role("link", name="Inbox").click()
    await page.get_by_role("heading", name="Inbox").wait_for()
    return await asyncio.wait_for(page.evaluate(STOPWATCH, list(session)), 60)


async def measure(url):
    """Median milliseconds by shape and size, interleaved."""
    async with Client(url, SECRET) as client, async_playwright() as playwright:
        sessions = {
            (shape, events): await session_of(client, events, *turns)
            for shape, sizes in SHAPES.items()
            for events, turns in sizes.items()
        }
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = await browser.new_page()
        await page.goto(f"{url}/console#code={(await client.sign_in_link()).code}")
        times = {key: [] for key in sessions}
        for _ in range(ROUNDS):
            for key, session in sessions.items():
                times[key].append(await opening_ms(page, session))
        await browser.close()
    return {key: median(values) for key, values in times.items()}


def compressed_kib(url):
    """Every file that the page can load, as the gateway sends it."""
    folder, total = Path(gateway.__file__).with_name("console"), 0
    for path in folder.rglob("*"):
        if path.suffix in (".html", ".js", ".css", ".svg"):
            address = f"{url}/console/{path.relative_to(folder).as_posix()}"
            with urllib.request.urlopen(urllib.request.Request(address, headers={"Accept-Encoding": "gzip"})) as reply:
                body = reply.read()
            assert gzip.decompress(body) == path.read_bytes()
            total += len(body)
    return total / 1024


def main():
    with TemporaryDirectory() as folder, harness.gateway(Path(folder), AGENT) as server:
        times, kib = asyncio.run(measure(server.url)), compressed_kib(server.url)
    for (shape, events), ms in times.items():
        print(f"{events} events in {shape}: opens in {ms:.0f} ms")
    harness.judge(
        *(
            (f"opening {shape}, at 10,000 events / at 100", times[shape, 10_000] / times[shape, 100], 2)
            for shape in SHAPES
        ),
        ("compressed assets, KiB", kib, 300),
    )


if __name__ == "__main__":
    main()
