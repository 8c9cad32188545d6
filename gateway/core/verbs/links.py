"""Closing a session's links, on whichever nodes have them."""

from contextlib import suppress

from gateway.core.cluster.cluster import Cluster
from gateway.core.dispatch.delegates import Delegates
from gateway.core.runner.active import ActiveRuns
from gateway.model.codes import Refusal
from gateway.model.sessions import SessionKey
from gateway.store.engine.database import Database
from gateway.store.sessions import conversations

_CLOSE_SECS = 10


class SessionLinks:
    def __init__(self, database: Database, cluster: Cluster, delegates: Delegates, runs: ActiveRuns) -> None:
        self._database = database
        self._cluster = cluster
        self._delegates = delegates
        self._runs = runs
        self._close_on = cluster.remote_calls.portable("close_links", self._close_own, _CLOSE_SECS)

    async def close(self, session: SessionKey) -> None:
        """Best effort."""
        for node in await self._cluster.nodes_with(session.scope):
            with suppress(Refusal):
                await self._close_on(node, session)

    async def _close_own(self, session: SessionKey) -> None:
        stored = await self._database.read(conversations.in_scope, session.scope)
        if not self._runs.of_session(session.id):  # a task may have reopened it meanwhile
            await self._delegates.close_links(session.scope, stored)
