"""The configured delegates: keeping their cards fresh, and presenting them as one."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from gateway import __version__
from gateway.background import Background
from gateway.config.schema import APP, Caller, Config, LdpDelegateSettings
from gateway.links.acp.delegate import AcpDelegate
from gateway.links.acp.pool import ProcessPool
from gateway.links.ldp.delegate import LdpDelegate
from gateway.links.link import Delegate, Link, NotSent, Place, Recall
from gateway.model.api import DelegateStatus
from gateway.model.codes import Code, failure
from gateway.model.sessions import Conversation, SessionRecord
from gateway.model.tasks import Task
from gateway.routing import choice
from gateway.store import tasks
from gateway.store.database import Database
from protocol.ldp import Capability, IdentityCard, Quality, extension

_REFRESH_SECS, _FIRST_RECHECK_SECS, _LAST_RECHECK_SECS = 30.0, 0.25, 5.0
_DISCOVERY_WAIT_SECS = 1
_LISTED_LINKS = 100


class Delegates:
    def __init__(self, config: Config, gateway_id: str, database: Database, lease: int) -> None:
        self._config = config
        self._gateway_id = gateway_id
        self._database = database
        self._background = Background()
        limits, pool = config.limits, ProcessPool(config.limits.agent_processes)
        self._all: list[Delegate] = [
            LdpDelegate(settings, limits, gateway_id, config.gateway.trust)
            if isinstance(settings, LdpDelegateSettings)
            else AcpDelegate(settings, limits, pool, lease, config.gateway.workspace_dir)
            for settings in config.delegates
        ]

    async def start(self) -> None:
        await self._discover(self._all)
        for delegate in self._all:
            self._background.start(self._keep_fresh(delegate))

    async def close(self) -> None:
        await self._background.finish()
        await asyncio.gather(*(delegate.close() for delegate in self._all))

    def named(self, name: str) -> Delegate:
        return next((delegate for delegate in self._all if delegate.name == name), None) or _Removed(name)

    def check_exists(self, name: str | None) -> None:
        if name is not None and isinstance(self.named(name), _Removed):
            raise choice.no_delegate(self._all, "", name)

    async def choose(self, skill: str, named: str | None, session: SessionRecord) -> Delegate:
        if not (candidates := choice.able(self._all, skill, named)):
            await self._discover([delegate for delegate in self._all if not delegate.skills])
            if not (candidates := choice.able(self._all, skill, named)):
                raise choice.no_delegate(self._all, skill, named)
        if session.workspace:  # which only an agent can work in
            candidates = [delegate for delegate in candidates if delegate.kind == "acp"] or candidates
        if len(candidates) == 1:
            return candidates[0]
        names, current = [delegate.name for delegate in candidates], session.delegate
        if current not in names and any(session.context_with(one.context) == "session" for one in candidates):
            last = await self._database.read(tasks.latest, session.id, *names)
            current = last.delegate if last and last.context == "session" else None
        return choice.choose(candidates, current)

    async def close_links(self, scope: str, stored: dict[str, Conversation]) -> None:
        stopping = [delegate.close_link(scope, stored.get(delegate.name)) for delegate in self._all]
        await asyncio.shield(asyncio.gather(*filter(None, stopping)))

    def live_scopes(self) -> set[str]:
        return {link.conversation.scope for delegate in self._all for link in delegate.links()}

    def card(self, endpoint: str) -> IdentityCard:
        skills: dict[str, Capability] = {}
        for delegate in self._all:
            for name, skill in delegate.skills.items():
                skills.setdefault(
                    name, replace(skill, quality=replace(skill.quality or Quality(), supports_streaming=True))
                )
        return IdentityCard(
            delegate_id=self._gateway_id,
            name=APP,
            description="Relays each task to a delegate that has its skill",
            model_family=APP,
            model_version=__version__,
            trust_domain=self._config.gateway.trust,
            capabilities=tuple(skills.values()),
            endpoint=endpoint,
            metadata={extension.CARD_KEY: str(extension.VERSION)},
        )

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
                    health=delegate.health,
                    problem=delegate.problem if caller.operator else None,
                    active_sessions=len(links),
                    sessions=[link.status() for link in links[:_LISTED_LINKS]],
                )
                statuses.append(status)
        return statuses

    async def _discover(self, delegates: list[Delegate]) -> None:
        """Wait a moment for them; a slow one is picked up when it answers."""
        if delegates:
            asking = [self._background.start(delegate.refresh()) for delegate in delegates]
            await asyncio.wait(asking, timeout=_DISCOVERY_WAIT_SECS)

    async def _keep_fresh(self, delegate: Delegate) -> None:
        pause, since_refresh = _FIRST_RECHECK_SECS, 0.0
        while True:
            await asyncio.sleep(pause)
            since_refresh += pause
            if delegate.problem or since_refresh >= _REFRESH_SECS:
                await delegate.refresh()
                since_refresh = 0
            delegate.links()  # listing them lets the expired ones go
            pause = min(pause * 1.5, _LAST_RECHECK_SECS) if delegate.problem else 1


class _Removed(Delegate):
    """Stands in for a delegate that a stored task names and the config no longer does."""

    kind = "acp"

    def __init__(self, name: str) -> None:
        super().__init__(name, "task", idempotent=False)

    async def open_link(self, task: Task, recall: Recall, place: Place) -> Link:
        raise NotSent(failure(Code.NO_DELEGATE, f"delegate {self.name} is no longer configured"))

    def links(self) -> Iterable[Link]:
        return ()

    async def refresh(self) -> None: ...

    def close_link(self, scope: str, stored: Conversation | None) -> None: ...

    async def close(self) -> None: ...
