"""The work that the clients ask for. Each job is given a new id, and its client's dice."""

import asyncio
import random
from contextlib import suppress
from itertools import count

from tests.chaos.agents import prompt
from tests.chaos.clients import Surprise
from tests.chaos.delegates import A2A_PLANS, LDP_PLANS
from tests.support.a2a_peers import A2aCaller, message, state_of, text_of

_AGENTS = ("bare", "boxed")
_VERIFY = {"repairs": 1}


class Jobs:
    def __init__(self, clients, seed):
        self._clients = clients
        self._gateway = clients.gateway
        self._told = clients.told
        self._seed = seed
        self._winding_down = False

    async def work(self):
        """Until `wind_down`, and then until the work in hand has ended."""
        jobs = [self.relay, self.relay_over_ldp, self.relay_to_a2a, self.call_over_a2a, self.steer, self.fetch]
        jobs += [self.merge, self.check_and_push, self.race, self.converse, self.converse, self.converse]
        helpers = [self._clients.answer_questions(), *(self._clients.watch(f"talk-{name}") for name in _AGENTS)]
        helpers = [asyncio.create_task(helper) for helper in helpers]
        try:
            await asyncio.gather(*(self._keep_at(job, f"{job.__name__}{index}") for index, job in enumerate(jobs)))
            for helper in helpers:
                assert not helper.done(), helper.exception()
        finally:
            for helper in helpers:
                helper.cancel()

    def wind_down(self):
        self._winding_down = True

    async def _keep_at(self, job, name):
        choices = random.Random(f"{self._seed} {name}")
        for number in count():
            if self._winding_down:
                return
            asyncio.current_task().set_name(id := f"{name}-{number}".replace("_", "-"))
            with suppress(Surprise):
                await job(id, choices)
            await asyncio.sleep(choices.uniform(0, 0.2))

    async def relay(self, id, choices):
        await self._clients.run(id, "relay", _order(id, LDP_PLANS, choices), _cancel_after(choices))

    async def relay_to_a2a(self, id, choices):
        await self._clients.run(id, "research", _order(id, A2A_PLANS, choices), _cancel_after(choices))

    async def relay_over_ldp(self, id, choices):
        caller, order, wait = self._gateway.ldp(), _order(id, LDP_PLANS, choices), choices.choice([0, 5])
        insist = self._clients.insist
        while not caller.session:
            accepted = await insist(caller.propose)
            if accepted["type"] == "SESSION_ACCEPT":
                caller.session = accepted["session_id"]
            elif accepted["error"]["code"] != "UNAVAILABLE":
                raise self._clients.surprise(accepted)
        body = await insist(lambda: caller.submit(order, id, "relay", wait))
        self._told.accepted.add(id)
        while body["type"] == "TASK_UPDATE":
            body = await insist(lambda: caller.poll(id, wait=5))
        self._told.outcomes[id] = (body.get("output"), body.get("error"))

    async def call_over_a2a(self, id, choices):
        """It sends the same message until the task has ended: to an agent, or on to the A2A delegate."""
        if choices.random() < 0.5:
            skill, said = "research", message({"data": _order(id, A2A_PLANS, choices)}, messageId=id)
        else:
            text = prompt(id, choices.choice(["talk", "ask"]), choices.uniform(0, 0.3))
            wishes = {"ldp-gateway": {"delegate": "bare"}}
            skill, said = "work", message(text, messageId=id, contextId="over-a2a", metadata=wishes)
        caller, state = A2aCaller(self._gateway, path=f"/a2a/{skill}"), None
        how = {"returnImmediately": True}
        while state not in ("COMPLETED", "FAILED"):
            reply = await self._clients.insist(lambda: caller.call("SendMessage", message=said, configuration=how))
            if "result" not in reply:
                raise self._clients.surprise(reply)
            state, how["returnImmediately"] = state_of(task := reply["result"]["task"]), False
            self._told.accepted.add(task["id"])
            self._told.over_a2a[id].append((task["id"], state, text_of(task) if state == "COMPLETED" else None))
            await asyncio.sleep(0.1)

    async def converse(self, id, choices):
        """Clients share these sessions, so their tasks queue."""
        [agent] = choices.choices(_AGENTS, [2, 1])
        [plan] = choices.choices(["talk", "ask", "die", "detach"], [10, 8, 1, 1])
        await self._clients.post("/v1/sessions", {"id": (session := f"talk-{agent}")})
        said = prompt(id, plan, choices.uniform(0, 0.3))
        await self._clients.run(id, "work", said, _cancel_after(choices), session=session, delegate=agent)

    async def fetch(self, id, choices):
        """From a sandbox, and a host that takes a question."""
        await self._clients.post("/v1/sessions", {"id": "fetching"})
        await self._clients.run(id, "work", prompt(id, "fetch"), session="fetching", delegate="boxed")

    async def steer(self, id, choices):
        clients, steer = self._clients, f"{id}-steer"
        await clients.post("/v1/sessions", {"id": "steered"})
        task = await clients.submit(id, "work", prompt(id, "talk", 1), session="steered", delegate="bare")
        while task["state"] == "queued" and choices.random() < 0.95:
            await asyncio.sleep(0.1)
            task = await clients.insist(lambda: self._gateway.get(f"/v1/tasks/{id}"))
        await asyncio.sleep(choices.uniform(0, 0.5))
        request = {"id": steer, "input": prompt(steer, "talk", choices.uniform(0, 0.2))}
        reply = await clients.post(f"/v1/tasks/{id}/steer", request, taking=["INTERRUPTED"])
        self._told.accepted.add(steer)
        if reply.status == 200:
            self._told.deliveries[steer] = reply["delivery"]
        await clients.ended(id)
        await clients.ended(steer)

    async def merge(self, id, choices):
        await self._open_worktree(id)
        await self._clients.run(id, "work", prompt(id, "write"), session=id, delegate=choices.choice(_AGENTS))
        merged = await self._clients.post(f"/v1/sessions/{id}/merge", {"commit": id})
        self._told.merges[id] = merged["merged_commit"]

    async def check_and_push(self, id, choices):
        await self._open_worktree(id)
        said, agent = _work_to_check(id, choices), choices.choice(_AGENTS)
        if not (await self._clients.run(id, "work", said, session=id, delegate=agent, verify=_VERIFY))["error"]:
            # It is busy while `after_push` runs, for a push whose answer was lost.
            request = {"commit": id, "branch": id}
            session = await self._clients.post(f"/v1/sessions/{id}/push", request, outwaiting=["SESSION_BUSY"])
            self._told.pushes[id] = session["pushed"]["commit"]
        await self._close(id)

    async def race(self, id, choices):
        await self._open_worktree(id)
        candidates = {"delegates": choices.sample(_AGENTS, 2), "run": choices.choice(["together"] * 2 + ["in_turn"])}
        said = _work_to_check(f"{id}/AGENT", choices)
        task = await self._clients.run(id, "work", said, session=id, verify=_VERIFY, candidates=candidates)
        for session in (*task["children"], id):
            await self._close(session)

    async def _open_worktree(self, id):
        session = await self._clients.post("/v1/sessions", {"id": id, "project": "app"})
        self._told.worktrees.add(session["workspace"]["path"])

    async def _close(self, session):
        """While its node is away, a forced close leaves the worktree, and the answer still has it."""
        while (await self._clients.post(f"/v1/sessions/{session}/close", {"force": True}))["workspace"]:
            await asyncio.sleep(0.2)


def _work_to_check(id, choices):
    return prompt(id, choices.choice(["pass_checks", "need_repair"]), choices.uniform(0, 0.3))


def _order(id, plans, choices):
    return {"id": id, "plan": choices.choice(plans), "secs": choices.choice([0, 0, choices.uniform(0, 0.4)])}


def _cancel_after(choices):
    return choices.uniform(0, 0.2) if choices.random() < 0.1 else None
