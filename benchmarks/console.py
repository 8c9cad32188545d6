"""How the time to open a session or a review in the console grows with its size, and what it weighs. Needs Chromium."""

import asyncio
import gzip
import shutil
import urllib.request
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
from events import AGENT
from peers import SECRET
from playwright.async_api import async_playwright
from workspaces import git

import gateway
from gateway.client import Client

ROUNDS = 9
REVIEWS = (5, 500)  # by their changed files
# A turn's checkpoint stores the files in git. Until then each look must store them afresh, and throw that away.
STATES = AFTER_A_TURN, _ = "after a turn", "edited by hand"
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
        document.querySelector(".turn:last-child")?.textContent.includes(lastChunk) &&
        [...document.querySelectorAll(".said")].every((prompt) => prompt.querySelector(".verbatim"));
    const began = performance.now();
    location.hash = `/sessions/${session}`;
    while (!isOpen()) await frame();
    await frame();
    return performance.now() - began;
}"""
# The same for a review: until its totals, its list and every file on the screen are drawn, in colour;
# and until all files are listed.
REVIEW_STOPWATCH = """async ([session, files]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const all = (selector) => [...document.querySelectorAll(selector)];
    const isDrawn = (file) => file.querySelector(".syntax-keyword") || file.getBoundingClientRect().top > innerHeight;
    const isOpen = () =>
        document.querySelector(".review-bar")?.textContent.includes(`${files} files changed`) &&
        document.querySelector(".file-list li") &&
        all(".file").slice(0, 5).every(isDrawn);
    const began = performance.now();
    const until = async (isSo) => {
        while (!isSo()) await frame();
        await frame();
        return performance.now() - began;
    };
    location.hash = `/sessions/${session}/review`;
    const [open, listed] = await Promise.all([until(isOpen), until(() => all(".file-list li").length === files)]);
    return { open, listed };
}"""
LOADED_BYTES = """performance.getEntries()
    .filter(({ name, encodedBodySize }) => encodedBodySize && !name.includes("/v1/"))
    .reduce((sum, { encodedBodySize }) => sum + encodedBodySize, 0)"""


async def session_of(client, events, turns, chunks):
    """Its id, and its last chunk."""
    session = (await client.create_session()).id
    for _ in range(turns):
        task = await client.submit("tick", f"{chunks} 0 apart", session=session, wait=60)
    assert (await client.session(session)).head == events
    return session, task.output["text"].split()[-1]


async def review_of(client, state, files):
    """A session with that many files edited in three places each, and none of it committed."""
    session = await client.create_session(project="app")
    for number in range(files):
        (Path(session.workspace.path) / name_of(number)).write_text(source_of(number, edited=True))
    if state == AFTER_A_TURN:
        await client.submit("tick", "1 0 apart", session=session.id, wait=60)
    return session.id, files


def name_of(number):
    return f"part{number // 20:02}/file{number:03}.py"


def source_of(number, edited=False):
    factors = [3 if edited and step in (5, 25, 45) else 2 for step in range(50)]
    return "".join(f"def step_{number}_{step}(value):\n    return value * {by}\n\n" for step, by in enumerate(factors))


def make_repository(path):
    for number in range(max(REVIEWS)):
        (file := path / name_of(number)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source_of(number))
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "All"), ("gc",)):
        git(path, *arguments)


async def timed(page, stopwatch, subject):
    await page.get_by_role("link", name="Inbox").click()
    await page.get_by_role("heading", name="Inbox").wait_for()
    return await asyncio.wait_for(page.evaluate(stopwatch, list(subject)), 60)


async def measure(url):
    """Median milliseconds of sessions and of reviews, each interleaved; and the KiB of the first view."""
    async with Client(url, SECRET) as client, async_playwright() as playwright:
        sessions = {
            (shape, events): await session_of(client, events, *turns)
            for shape, sizes in SHAPES.items()
            for events, turns in sizes.items()
        }
        reviews = {key: await review_of(client, *key) for key in product(STATES, REVIEWS)}
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = await browser.new_page()
        await page.goto(f"{url}/console#code={(await client.sign_in_link()).code}")
        await page.get_by_text("Nothing needs you").wait_for()
        first_kib = await page.evaluate(LOADED_BYTES) / 1024
        times = defaultdict(list)
        for _ in range(ROUNDS):
            for key, session in sessions.items():
                times[key].append(await timed(page, STOPWATCH, session))
        for _ in range(ROUNDS):
            for key, review in reviews.items():
                for moment, ms in (await timed(page, REVIEW_STOPWATCH, review)).items():
                    times[moment, *key].append(ms)
        await browser.close()
    return {key: median(values) for key, values in times.items()}, first_kib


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
    with TemporaryDirectory() as name:
        make_repository((folder := Path(name)) / "app")
        with harness.gateway(folder, f'{AGENT}\nprojects.app.path = "app"') as server:
            (times, first_kib), kib = asyncio.run(measure(server.url)), compressed_kib(server.url)
    for shape, sizes in SHAPES.items():
        for events in sizes:
            print(f"{events} events in {shape}: opens in {times[shape, events]:.0f} ms")
    for state, files in product(STATES, REVIEWS):
        opened, listed = times["open", state, files], times["listed", state, files]
        print(f"a review of {files} files {state}: opens in {opened:.0f} ms, lists all in {listed:.0f} ms")
    print(f"all assets, with those that load on demand: {kib:.0f} KiB compressed")
    harness.judge(
        *(
            (f"opening {shape}, at 10,000 events / at 100", times[shape, 10_000] / times[shape, 100], 2)
            for shape in SHAPES
        ),
        *(
            (f"opening a review {state}, at 500 files / at 5", times["open", state, 500] / times["open", state, 5], 2)
            for state in STATES
        ),
        ("the first view's assets, compressed, KiB", first_kib, 300),
    )


if __name__ == "__main__":
    main()
