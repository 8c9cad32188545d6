"""What the gateway adds to an agent's turn: to a warm one, to a flood of chunks, and to reading it back."""

import json
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import psutil
import uvloop
from peers import SECRET
from warm import started

from gateway.client import Client

COMMAND = [sys.executable, str(Path(__file__).with_name("ticking_agent.py"))]
ROUNDS, FLOOD, PACED = 200, 20_000, 5000


async def millis(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1e3


async def turn(client, session, prompt):
    task = await client.submit("work", prompt, session=session, wait=60)
    assert task.state == "completed", task
    return task


def keepers_of(folder):
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder / "state/keepers")]


async def measure(gateway, folder):
    async with Client(gateway.url, SECRET) as client, started({"command": COMMAND, "env": None}, folder) as direct:
        session = (await turn(client, None, "1 0")).session
        prompt = {"sessionId": "s", "prompt": [{"type": "text", "text": "1 0"}]}
        pairs = [
            (
                await millis(client.submit("work", "1 0", session=session, wait=60)),
                await millis(direct.request("session/prompt", prompt)),
            )
            for _ in range(ROUNDS)
        ]
        through, directly = map(median, zip(*pairs, strict=True))

        [keeper], floods = keepers_of(folder), []
        for _ in range(7):
            before = gateway.cpu_secs() + sum(keeper.cpu_times()[:2])
            task = await turn(client, session, f"{FLOOD} 0")
            floods.append((gateway.cpu_secs() + sum(keeper.cpu_times()[:2]) - before) / FLOOD * 1e6)
            assert len(task.output["text"].split()) == FLOOD

        # The same text, as a few events and as one for each chunk.
        sessions = [(await turn(client, None, f"{PACED} {pause}")).session for pause in (0, 0.004)]
        events = [(await client.session(one)).head for one in sessions]
        reads = [[await millis(client.messages(one)) for one in sessions] for _ in range(50)]
        return through, directly, median(floods), events, [median(column) for column in zip(*reads, strict=True)]


def main():
    with TemporaryDirectory() as name:
        delegate = f'delegates.a = {{ command = {json.dumps(COMMAND)}, agent = "claude", skills = ["work"] }}'
        with harness.gateway(folder := Path(name).resolve(), delegate) as gateway:
            through, directly, flood, events, reads = uvloop.run(measure(gateway, folder))
    print(f"a warm turn: {through:.1f} ms through the gateway, {directly:.1f} ms directly")
    print(f"/messages: {reads[0]:.1f} ms for {events[0]} events, {reads[1]:.1f} ms for {events[1]}")
    harness.judge(
        ("ms added to a warm turn", through - directly, 25),
        ("µs of the gateway's and the keeper's CPU for each chunk of a flood", flood, 20),
        ("/messages of many events / of few", reads[1] / reads[0], 1.5),
    )


if __name__ == "__main__":
    main()
