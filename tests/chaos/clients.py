"""Callers that repeat each request under its id until it is answered, and write down what they were told."""

import asyncio
import json
import time
import zlib
from collections import defaultdict

import aiohttp

_PASSING = (429, 503)
_OF_GIT = ("WORKSPACE_FAILED", "PUSH_REFUSED")


class Told:
    def __init__(self):
        self.accepted = set()
        self.outcomes = {}  # task id -> (output, error)
        self.cancels = set()  # asked for, whatever came of it
        self.answers = {}  # question id -> decision
        self.events = defaultdict(list)  # by session
        self.deliveries = {}  # steer id -> "joined" or "queued"
        self.over_a2a = defaultdict(list)  # message id -> (task id, state, text) of each reply
        self.merges = {}  # task id -> commit
        self.pushes = {}  # likewise
        self.worktrees = set()
        self.full_disks = []  # from when to when
        self.surprises = []

    def disk_was_full(self, since, until):
        return any(filled < until and since < freed for filled, freed in self.full_disks)


class Surprise(Exception):
    """An answer that no fault accounts for."""


def decision_for(task_id):
    return "allow" if zlib.crc32(task_id.encode()) % 3 else "deny"


class Clients:
    def __init__(self, gateway, tally):
        self.gateway = gateway
        self.told = Told()
        self._tally = tally
        self._requests = set()

    def cut_connections(self):
        for request in self._requests:
            request.cancel()

    async def post(self, path, body=None, **options):
        return await self.insist(lambda: self.gateway.post(path, body), **options)

    async def submit(self, id, skill, input, **fields):
        task = await self.insist(lambda: self.gateway.submit(input, skill, id=id, **fields))
        self.told.accepted.add(id)
        return task

    async def run(self, id, skill, input, cancel_after=None, **fields):
        task = await self.submit(id, skill, input, **fields)
        if cancel_after is not None:
            await asyncio.sleep(cancel_after)
            self.told.cancels.add(id)
            task = await self.post(f"/v1/tasks/{id}/cancel")
        return await self.ended(id, task)

    async def ended(self, id, task=None):
        while not (task and task["ended_at"]):
            task = await self.insist(lambda: self.gateway.get(f"/v1/tasks/{id}", wait=5))
        self.told.outcomes[id] = (task["output"], task["error"])
        return task

    async def answer_questions(self):
        while True:
            for question in (await self.insist(lambda: self.gateway.get("/v1/questions?state=open")))["items"]:
                await self._answer(question, decision_for(question["task"]))
            await asyncio.sleep(0.1)

    async def _answer(self, question, decision):
        reply = await self.insist(lambda: self.gateway.answer(question, decision=decision), taking=["QUESTION_CLOSED"])
        if reply.status == 200:
            self.told.answers[question["id"]] = decision

    async def watch(self, session):
        seen = self.told.events[session]

        async def follow():
            headers = {"Authorization": "Bearer alice-token", "Accept": "text/event-stream"}
            headers["Last-Event-ID"] = str(seen[-1]["seq"] if seen else 0)
            url = f"{self.gateway.url}/v1/sessions/{session}/events"
            async with self.gateway.http.get(url, headers=headers) as response:
                async for line in response.content:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        seen.append(json.loads(line[6:]))

        while True:
            await self._attempt(follow)
            await asyncio.sleep(0.05)

    async def insist(self, send, taking=(), outwaiting=()):
        """`taking` are the refusals that are an answer, and `outwaiting` those that will pass."""
        while True:
            sent_at = time.time()
            if (reply := await self._attempt(send)) is not None:
                if reply.status < 300 or (code := reply.get("code")) in taking:
                    return reply
                git_had_no_room = code in _OF_GIT and self.told.disk_was_full(sent_at, time.time())
                if not (reply.status in _PASSING or code in outwaiting or git_had_no_room):
                    raise self.surprise(reply)
                self._tally[f"requests refused with {code or reply.status}"] += 1
            await asyncio.sleep(0.1)

    def surprise(self, reply):
        job = asyncio.current_task().get_name()
        self.told.surprises.append(said := f"{job} at {time.time():.3f}: HTTP {reply.status} {dict(reply)}")
        return Surprise(said)

    async def _attempt(self, send):
        """The answer, or None if the connection was lost."""
        await self.gateway.wait_for_one()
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
