"""The configured delegates: keeping their skills fresh, and choosing among them for a session."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

import msgspec
from msgspec.structs import replace

from gateway.background import Background
from gateway.backoff import backoff_secs
from gateway.config.schema import Caller, Config, DelegateSettings
from gateway.core.cluster.peers import Peers
from gateway.core.dispatch.own import OwnDelegate
from gateway.core.dispatch.router import Router
from gateway.links.absent import AbsentDelegate, offer_of
from gateway.links.acp.pool import ProcessPool
from gateway.links.link import Delegate
from gateway.links.registry import new_delegate
from gateway.model.api import DelegateStatus
from gateway.model.codes import Code, Refusal
from gateway.model.nodes import Offer
from gateway.model.options import AgentOption
from gateway.model.routes import Route
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.vocabulary import Capability
from gateway.store import settings as stored_settings
from gateway.store.engine.database import Database
from gateway.store.tasks import tasks
from protocol import jsontext

_FIRST_RECHECK_SECS, _LAST_RECHECK_SECS = 0.25, 5.0
_DISCOVERY_WAIT_SECS = 1
_LISTED_LINKS = 100


class Delegates:
    def __init__(self, config: Config, gateway_id: str, database: Database, peers: Peers, pool: ProcessPool) -> None:
        self._config = config
        self._gateway_id = gateway_id
        self._database = database
        self._peers = peers
        self._background = Background()
        self.pool = pool
        self.itself = OwnDelegate()
        self._known: dict[str, Delegate] = {}  # also those that were removed, while tasks still have them
        self._own: list[Delegate] = []
        self._all: list[Delegate] = []  # with those that only other nodes have
        self.router = Router(config, self._all, Random())
        self._looked_at = 0.0
        self._saved_options: dict[str, list[AgentOption]] = {}

    async def start(self) -> None:
        self.pool.find_leftovers()
        await self.router.load(self._database)
        await self.configure()
        for delegate in self._own:
            if known := await self._database.read(stored_settings.get, f"options/{delegate.name}"):
                delegate.options = self._saved_options[delegate.name] = msgspec.json.decode(
                    known, type=list[AgentOption]
                )

    async def save_options(self) -> None:
        """So that they can be listed after a restart, before any agent runs."""
        for delegate in self._own:
            if (options := delegate.options) != self._saved_options.get(delegate.name, []):
                await self._database.write(
                    stored_settings.put, f"options/{delegate.name}", jsontext.encode(options).decode()
                )
                self._saved_options[delegate.name] = options

    async def configure(self) -> None:
        for delegate in self._known.values():
            delegate.withdraw()
        self._own = list(map(self._configured, self._config.delegates))
        self.see_peers()
        self.pool.resized()
        await self._discover(self._own)

    def see_peers(self) -> None:
        theirs = {offer.name for peer in self._peers.others for offer in peer.record.delegates}
        self._all[:] = [*self._own, *map(self.absent, sorted(theirs - {one.name for one in self._own}))]

    def offers(self) -> list[Offer]:
        return list(map(offer_of, self._own))

    def absent(self, name: str) -> Delegate:
        """A stand-in for a delegate that cannot run here, as the healthiest other node offers it."""
        offered = [(peer, one) for peer in self._peers.others for one in peer.record.delegates if one.name == name]
        if not offered:
            return AbsentDelegate(name)
        peer, offer = min(offered, key=lambda pair: (pair[0].holder is None, pair[1].problem is not None))
        return AbsentDelegate(name, offer, None if peer.holder else f"its node is away: {peer.name}")

    async def stop_leftovers(self) -> None:
        """End the agents that an earlier holder left, and whose turns nobody will rejoin."""
        if self.pool.has_leftovers:
            await self.pool.stop_leftovers(await self._database.read(tasks.kept_handles))

    async def stop_agents(self) -> None:
        agents = [one for one in self._known.values() if one.traits.takes_process]
        stopping = [one.close_link(link.conversation.scope, None) for one in agents for link in one.links()]
        await asyncio.gather(*filter(None, stopping))

    async def close(self) -> None:
        await self._background.finish()
        await asyncio.gather(*(delegate.close() for delegate in self._known.values()))

    def __iter__(self) -> Iterator[Delegate]:
        """This node's own."""
        return iter(self._own)

    def named(self, name: str) -> Delegate:
        return next((one for one in (*self._all, self.itself) if one.name == name), None) or AbsentDelegate(name)

    def check_exists(self, name: str | None) -> None:
        if name is not None and all(delegate.name != name for delegate in self._all):
            raise self.router.refusal("", name, ())

    async def choose(
        self,
        skill: str,
        named: str | None,
        session: SessionRecord,
        hops: tuple[str, ...] = (),
        objection: Callable[[Delegate], Refusal | None] | None = None,
    ) -> tuple[Delegate, Route]:
        if not (able := self.router.able(skill, named, hops)):
            await self._look_again()
            if not (able := self.router.able(skill, named, hops)):
                raise self.router.refusal(skill, named, hops)
        if workspace := session.workspace:
            if not (able := [one for one in able if not self._peers.lacks(workspace.node, one.name)]):
                problem = f"this session's workspace is on node {workspace.node}, which has no such delegate or skill"
                raise Refusal(Code.NO_DELEGATE, problem)
            able = [delegate for delegate in able if delegate.traits.uses_workspace] or able
        if len(able) > 1:
            names, current = [delegate.name for delegate in able], session.delegate
            if current not in names and any(session.context_with(one.context) == "session" for one in able):
                current = await self._database.read(tasks.conversing, session.id, names, or_queued=True)
            if current in names:
                if objection and (refusal := objection(self.named(current))):
                    raise refusal
                return self.named(current), Route("the session's conversation is there")
        if not (objection and (objections := {one.name: why for one in able if (why := objection(one))})):
            return self.router.choose(skill, able, named is not None)
        if not (willing := [one for one in able if one.name not in objections]):
            raise objections[able[0].name]
        delegate, route = self.router.choose(skill, willing)
        passed_over = {name: refusal.detail for name, refusal in objections.items()}
        return delegate, replace(route, passed_over=route.passed_over | passed_over)

    async def _look_again(self) -> None:
        """A skill may be newer than our cards. Asking for one that nobody has must not flood the delegates."""
        now = asyncio.get_running_loop().time()
        everyone = now > self._looked_at + _DISCOVERY_WAIT_SECS
        self._looked_at = now if everyone else self._looked_at
        await self._discover([one for one in self._own if not one.skills or (everyone and one.traits.discovers_skills)])

    async def close_links(self, scope: str, stored: dict[str, Conversation]) -> None:
        stopping = [delegate.close_link(scope, stored.get(delegate.name)) for delegate in self._known.values()]
        await asyncio.shield(asyncio.gather(*filter(None, stopping)))

    def live_scopes(self) -> dict[str, bool]:
        """Each with whether its agent is at work by itself."""
        return {link.conversation.scope: link.is_at_work for delegate in self._all for link in delegate.links()}

    def skills(self) -> dict[str, tuple[Capability, tuple[str, ...]]]:
        """Each skill that any node offers, with the shortest chain of other gateways that it comes through."""
        found = dict[str, tuple[Capability, tuple[str, ...]]]()
        for delegate in self._all:
            for name, skill in delegate.skills.items():
                route = delegate.routes.get(name, ())
                if name not in found or len(route) < len(found[name][1]):
                    found[name] = skill, route
        return found

    def takes(self) -> dict[str, list[str]]:
        """By skill, what any delegate takes beside an input."""
        found = dict[str, set[str]]()
        for delegate in self._all:
            for skill in delegate.skills:
                found.setdefault(skill, set()).update(delegate.takes.get(skill, ()))
        return {skill: sorted(takes) for skill, takes in found.items() if takes}

    def status(self, caller: Caller) -> list[DelegateStatus]:
        statuses = []
        for delegate in self._all:
            skills = [skill for skill in delegate.skills if caller.may_use(skill)]
            links = [link for link in delegate.links() if caller.may_see(link.caller)]
            if skills or caller.skills is None or caller.operator:
                status = DelegateStatus(
                    name=delegate.name,
                    kind=delegate.kind,
                    skills=skills,
                    context=delegate.context,
                    health=delegate.breaker.health,
                    resting_secs=round(delegate.breaker.resting_secs, 1),
                    running=delegate.load,
                    standing={skill: self.router.standing(delegate, skill) for skill in skills},
                    problem=delegate.breaker.problem if caller.operator else None,
                    active_sessions=len(links),
                    sessions=[link.status() for link in links[:_LISTED_LINKS]],
                    options=delegate.options,
                    has_cwd=delegate.has_cwd,
                    takes={skill: list(delegate.takes.get(skill, ())) for skill in skills},
                    sandboxed=delegate.is_confined,
                )
                statuses.append(status)
        return statuses

    def _configured(self, settings: DelegateSettings) -> Delegate:
        key = f"{type(settings).__name__}/{settings.name}"
        if delegate := self._known.get(key):
            delegate.configure(settings)
            return delegate
        self._known[key] = delegate = new_delegate(settings, self._config, self._gateway_id, self.pool)
        self._background.keep(partial(self._look_after, key, delegate))
        return delegate

    async def _discover(self, delegates: list[Delegate]) -> None:
        """Wait a moment for them; a slow one is picked up when it answers."""
        if delegates:
            asking = [self._background.start(delegate.refresh()) for delegate in delegates]
            await asyncio.wait(asking, timeout=_DISCOVERY_WAIT_SECS)

    async def _look_after(self, key: str, delegate: Delegate) -> None:
        """Keep its card fresh, and close it once it is removed and has no task left."""
        pause, failures, since_refresh = _FIRST_RECHECK_SECS, 0, 0.0
        while delegate.configured or delegate.load:
            await asyncio.sleep(pause)
            since_refresh += pause
            if delegate.breaker.problem or since_refresh >= self._config.limits.card_secs:
                await delegate.refresh()
                since_refresh = 0
            delegate.links()  # listing them lets the expired ones go
            failures = failures + 1 if delegate.breaker.problem else 0
            pause = backoff_secs(failures, _FIRST_RECHECK_SECS, _LAST_RECHECK_SECS, factor=1.5) if failures else 1
        self._known.pop(key, None)
        await delegate.close()
