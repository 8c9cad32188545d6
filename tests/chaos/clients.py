"""Callers that repeat each request under its id until it is answered, and write down what they were told."""

import asyncio
import json
import random
from collections import defaultdict
from contextlib import suppress
from itertools import count

import aiohttp

from tests.chaos.delegates import LDP_PLANS

_PASSING = (429, 503)


class Told:
    def __init__(self):
        self.accepted = set()
        self.outcomes = {}  # task id -> (output, error)
        self.cancels = set()  # asked for, whatever came of it
        self.answers = {}  # question id -> decision
        self.events = defaultdict(list)  # by session
        self.merges = {}  # task id -> commit
        self.branches = set()
        self.surprises = []


class Surprise(Exception):
    """An answer that no fault accounts for."""


def decision_for(task_id):
    return "allow" if int(task_id.rpartition("-")[2]) % 2 else "deny"


class Clients:
    def __init__(self, gateway, ledger, tally, seed):
        self.told = Told()
        self.disk_troubles = 0  # rises when the disk fills and when it is freed, so it is odd while it is full
        self._gateway = gateway
        self._ledger = ledger
        self._tally = tally
        self._seed = seed
        self._numbers = defaultdict(count)
        self._requests = set()
        self._winding_down = False

    async def work(self):
        """Until `wind_down`, and then until the work in hand has ended."""
        self._winding_down = False
        jobs = [self._relay, self._relay, self._relay_over_ldp, self._relay_over_ldp, self.merge, self.merge]
        jobs += [self._converse] * 4
        helpers = [self._answer_questions(), self._watch("talk-0"), self._watch("talk-1")]
        helpers = [asyncio.create_task(helper) for helper in helpers]
        try:
            await asyncio.gather(*(self._keep_at(job, f"c{index}") for index, job in enumerate(jobs)))
            for helper in helpers:
                assert not helper.done(), helper.exception()
        finally:
            for helper in helpers:
                helper.cancel()

    def wind_down(self):
        self._winding_down = True

    def cut_connections(self):
        for request in self._requests:
            request.cancel()

    async def run(self, id, skill, input, cancel_after=None, **fields):
        task = await self._insist(lambda: self._gateway.submit(input, skill, id=id, **fields))
        self.told.accepted.add(id)
        if cancel_after is not None:
            await asyncio.sleep(cancel_after)
            self.told.cancels.add(id)
            task = await self._insist(lambda: self._gateway.post(f"/v1/tasks/{id}/cancel"))
        while not task["ended_at"]:
            task = await self._insist(lambda: self._gateway.get(f"/v1/tasks/{id}", wait=5))
        self.told.outcomes[id] = (task["output"], task["error"])

    async def _keep_at(self, job, name):
        choices = random.Random(f"{self._seed} {name}")
        while not self._winding_down:
            id = f"{name}-{next(self._numbers[name])}"
            with suppress(Surprise):
                await job(id, choices)
            await asyncio.sleep(choices.uniform(0, 0.05))

    async def _relay(self, id, choices):
        await self.run(id, "relay", _order(id, choices), _cancel_after(choices))

    async def _relay_over_ldp(self, id, choices):
        caller, order, wait = self._gateway.ldp(), _order(id, choices), choices.choice([0, 5])
        while not caller.session:
            accepted = await self._insist(caller.propose)
            if accepted["type"] == "SESSION_ACCEPT":
                caller.session = accepted["session_id"]
            elif accepted["error"]["code"] != "UNAVAILABLE":
                raise self._surprise(accepted)
        body = await self._insist(lambda: caller.submit(order, id, "relay", wait))
        self.told.accepted.add(id)
        while body["type"] == "TASK_UPDATE":
            body = await self._insist(lambda: caller.poll(id, wait=5))
        self.told.outcomes[id] = (body.get("output"), body.get("error"))

    async def _converse(self, id, choices):
        """Clients share these sessions, so their tasks queue."""
        session = f"talk-{choices.randrange(2)}"
        [plan] = choices.choices(["talk", "ask", "die", "detach"], [10, 8, 1, 1])
        await self._insist(lambda: self._gateway.post("/v1/sessions", {"id": session}))
        prompt = self._ledger.prompt(id, plan, choices.uniform(0, 0.3))
        await self.run(id, "work", prompt, _cancel_after(choices), session=session)

    async def merge(self, id, choices=None):
        session = await self._insist(lambda: self._gateway.post("/v1/sessions", {"id": id, "project": "app"}))
        self.told.branches.add(session["workspace"]["branch"])
        await self.run(id, "work", self._ledger.prompt(id, "write", 0), session=id)
        merged = await self._insist(lambda: self._gateway.post(f"/v1/sessions/{id}/merge", {"commit": id}))
        self.told.merges[id] = merged["merged_commit"]

    async def _answer_questions(self):
        while True:
            for question in (await self._insist(lambda: self._gateway.get("/v1/questions?state=open")))["items"]:
                await self._answer(question, decision_for(question["task"]))
            await asyncio.sleep(0.1)

    async def _answer(self, question, decision):
        reply = await self._insist(lambda: self._gateway.answer(question, decision=decision), "QUESTION_CLOSED")
        if reply.status == 200:
            self.told.answers[question["id"]] = decision

    async def _watch(self, session):
        seen = self.told.events[session]

        async def follow():
            headers = {"Authorization": "Bearer alice-token", "Accept": "text/event-stream"}
            headers["Last-Event-ID"] = str(seen[-1]["seq"] if seen else 0)
            url = f"{self._gateway.url}/v1/sessions/{session}/events"
            async with self._gateway.http.get(url, headers=headers) as response:
                async for line in response.content:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        seen.append(json.loads(line[6:]))

        while True:
            await self._attempt(follow)
            await asyncio.sleep(0.05)

    async def _insist(self, send, *expected):
        while True:
            troubles = self.disk_troubles
            if (reply := await self._attempt(send)) is not None:
                if reply.status < 300 or reply.get("code") in expected:
                    return reply
                git_had_no_room = reply.get("code") == "WORKSPACE_FAILED" and (
                    troubles % 2 or troubles != self.disk_troubles
                )
                if reply.status not in _PASSING and not git_had_no_room:
                    raise self._surprise(reply)
                self._tally[f"requests refused with {reply['code']}"] += 1
            await asyncio.sleep(0.05)

    def _surprise(self, reply):
        self.told.surprises.append(said := f"HTTP {reply.status} {dict(reply)}")
        return Surprise(said)

    async def _attempt(self, send):
        """The answer, or None if the connection was lost."""
        await self._gateway.listening.wait()
        self._requests.add(request := asyncio.create_task(send()))
        try:
            await asyncio.wait([request])
        finally:
            request.cancel()
            self._requests.discard(request)
        if request.cancelled() or isinstance(request.exception(), aiohttp.ClientError | OSError):
            self._tally["requests cut off"] += 1
            return None
        return request.result()


def _order(id, choices):
    return {"id": id, "plan": choices.choice(LDP_PLANS), "secs": choices.choice([0, 0, choices.uniform(0, 0.4)])}


def _cancel_after(choices):
    return choices.uniform(0, 0.2) if choices.random() < 0.1 else None
