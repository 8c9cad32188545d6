"""A simulation, with a real gateway and scripted agents: escalating from a cheap agent, beside the dear one alone."""

import asyncio
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import harness
import uvloop
from peers import SECRET

from gateway.client import Client

TASKS, SEED, AT_ONCE = 100, 1, 2
AGENTS = {"cheap": (0.6, 1), "dear": (0.9, 10)}  # the share of tasks that each passes, and its cost
SCRIPTED = Path(__file__).parents[1] / "tests/support/scripted_agent.py"


def table_of(name, folder):
    """A task's input says which agents can solve it."""
    script = f"cost({AGENTS[name][1]}); say(json.dumps({name!r} in prompt))"
    env = f'{{ LEDGER = "{folder}/ledger", ON_PROMPT = {json.dumps(script)} }}'
    command = json.dumps([sys.executable, "-I", "-S", str(SCRIPTED)])
    more = 'skills = ["work"], settle_secs = 0, context = "task"'
    return f"delegates.{name} = {{ command = {command}, env = {env}, {more} }}\n"


async def run_all(url, inputs, **how):
    turns = asyncio.Semaphore(AT_ONCE)
    async with Client(url, SECRET) as client:

        async def run(input):
            async with turns:
                return await client.submit("work", input, verify={"schema": {"const": True}}, wait=120, **how)

        tasks = await asyncio.gather(*map(run, inputs))
    assert all(task.ended and (not task.error or task.error.code == "CHECKS_FAILED") for task in tasks)
    return sum(not task.error for task in tasks), sum(task.usage.cost_usd for task in tasks)


def main():
    random = Random(SEED)
    solved = {name: set(random.sample(range(TASKS), round(share * TASKS))) for name, (share, _) in AGENTS.items()}
    inputs = [" ".join(["for", *(name for name in AGENTS if number in solved[name])]) for number in range(TASKS)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url = stack.enter_context(harness.gateway(folder, "".join(table_of(name, folder) for name in AGENTS))).url
        alone = uvloop.run(run_all(url, inputs, delegate="dear"))
        escalated = uvloop.run(run_all(url, inputs, candidates={"delegates": [*AGENTS], "run": "in_turn"}))
    for name, (passed, cost) in (("the dear one alone", alone), ("escalation", escalated)):
        print(f"simulated, {name}: {passed} of {TASKS} passed, for {cost:g}")
    harness.judge(
        ("tasks that escalation passes fewer", alone[0] - escalated[0], 0),
        ("its cost / the dear one's", escalated[1] / alone[1], 0.6),
    )


if __name__ == "__main__":
    main()
