"""The cache of one delegate's upstream sessions."""

import time
from collections.abc import Callable

from cachetools import TTLCache

from gateway.links.ldp.session import LdpSession

_MAX_IDLE_SESSIONS = 10_000


class _IdleSessions(TTLCache[str, LdpSession]):
    """Reports each session that it drops."""

    def __init__(self, ttl_secs: float, dropped: Callable[[LdpSession], None]) -> None:
        super().__init__(_MAX_IDLE_SESSIONS, ttl_secs, time.monotonic)
        self._dropped = dropped

    def expire(self, time: float | None = None) -> list[tuple[str, LdpSession]]:
        expired = super().expire(time)
        for _, session in expired:
            self._dropped(session)
        return expired

    def popitem(self) -> tuple[str, LdpSession]:
        scope, session = super().popitem()
        self._dropped(session)
        return scope, session


class SessionCache:
    """Sessions by scope. One in use never expires; an idle one does after the TTL, or when it has done its tasks."""

    def __init__(self, ttl_secs: float, retire: Callable[[LdpSession], None]) -> None:
        self._idle = _IdleSessions(ttl_secs, retire)
        self._busy: dict[str, LdpSession] = {}
        self._retire = retire

    def restart(self, ttl_secs: float) -> None:
        """Retire the idle sessions now, and the busy ones when they come back."""
        for session in self.sessions():
            if self.remove(session.conversation.scope) and not session.running:
                self._retire(session)
        self._idle = _IdleSessions(ttl_secs, self._retire)

    def add(self, session: LdpSession) -> None:
        self._idle[session.conversation.scope] = session

    def peek(self, scope: str) -> LdpSession | None:
        return self._busy.get(scope) or self._idle.get(scope)

    def lend(self, scope: str, max_tasks: int | None) -> LdpSession | None:
        session = self._busy.get(scope) or self._idle.pop(scope, None)
        if session is None or session.forgotten:
            self._busy.pop(scope, None)
            return None
        session.lend()
        self._busy[scope] = session
        if max_tasks and session.task_count >= max_tasks:
            del self._busy[scope]
        return session

    def take_back(self, session: LdpSession) -> None:
        session.take_back()
        if session.running:
            return
        scope = session.conversation.scope
        current = self._busy.get(scope) is session and self._busy.pop(scope)
        if current and not session.forgotten:
            self.add(session)
        else:
            self._retire(session)

    def remove(self, scope: str) -> LdpSession | None:
        return self._busy.pop(scope, None) or self._idle.pop(scope, None)

    def sessions(self) -> list[LdpSession]:
        self._idle.expire()
        with self._idle.timer:  # holds the time still, so that none expires while we read
            return [*self._busy.values(), *self._idle.values()]
