"""A caller's inbox, once or as it changes."""

from collections.abc import AsyncGenerator
from functools import partial

from gateway.config.schema import Caller
from gateway.core.feeds import Feeds
from gateway.model.inbox import Inbox
from gateway.store.engine.database import Database
from gateway.store.tasks import inbox


class Inboxes:
    def __init__(self, database: Database, feeds: Feeds) -> None:
        self._database = database
        self._feeds = feeds

    async def get(self, caller: Caller, named: str | None) -> Inbox:
        return await self._database.read(inbox.read, *_whose(caller, named))

    def follow(self, caller: Caller, named: str | None) -> AsyncGenerator[Inbox | None]:
        asked, owner = _whose(caller, named)
        return self._feeds.states(inbox.topic_for(asked), partial(self._database.read, inbox.read, asked, owner))


def _whose(caller: Caller, named: str | None) -> tuple[str | None, str]:
    """An operator may answer for everyone, but waits only for its own tasks."""
    return caller.narrow({"caller": named} if named else {}).get("caller"), named or caller.name
