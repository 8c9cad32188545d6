"""One method for each route."""

import asyncio
import time
from typing import Self

from gateway.client.connection import Connection, Unreachable
from gateway.model.api import DelegateStatus, Page
from gateway.model.tasks import Task
from protocol.ldp import Contract

_POLL_SECS = 25


class Client:
    """`url` is `http://HOST:PORT`, with any path prefix, or `unix:PATH`."""

    def __init__(self, url: str = "http://127.0.0.1:8090", token: str | None = None, *, reconnect_secs: float = 60):
        self._connection = Connection(url, token)
        self._call = self._connection.call
        self._reconnect_secs = reconnect_secs

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._connection.close()

    async def submit(
        self,
        skill: str,
        input: object,
        *,
        id: str | None = None,
        session: str | None = None,
        delegate: str | None = None,
        contract: Contract | None = None,
        wait: float = 0,
    ) -> Task:
        body = {
            "skill": skill,
            "input": input,
            "id": id,
            "session": session,
            "delegate": delegate,
            "contract": contract,
        }
        return await self._call("POST", ("tasks",), Task, body, wait)

    async def task(self, id: str, *, caller: str | None = None, wait: float = 0) -> Task:
        return await self._call("GET", ("tasks", id), Task, wait=wait, caller=caller)

    async def result(self, id: str, *, caller: str | None = None) -> Task:
        """Wait for a task's end, through restarts of the gateway."""
        outage = _Outage(self._reconnect_secs)
        while True:
            try:
                if (task := await self.task(id, caller=caller, wait=_POLL_SECS)).ended:
                    return task
                outage.over()
                await asyncio.sleep(0.1)  # a gateway that is shutting down answers at once
            except Unreachable as error:
                await outage.pause(error)

    async def cancel(self, id: str, *, caller: str | None = None) -> Task:
        return await self._call("POST", ("tasks", id, "cancel"), Task, caller=caller)

    async def tasks(
        self,
        *,
        session: str | None = None,
        state: str | None = None,
        caller: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Task]:
        return await self._call(
            "GET", ("tasks",), Page[Task], session=session, state=state, caller=caller, limit=limit, cursor=cursor
        )

    async def delegates(self) -> list[DelegateStatus]:
        return (await self._call("GET", ("delegates",), Page[DelegateStatus])).items


class _Outage:
    """Paces reconnecting, and gives up in the end."""

    def __init__(self, limit_secs: float) -> None:
        self._limit_secs = limit_secs
        self._began: float | None = None

    def over(self) -> None:
        self._began = None

    async def pause(self, error: Exception) -> None:
        self._began = self._began or time.monotonic()
        if (lasted := time.monotonic() - self._began) >= self._limit_secs:
            raise error
        await asyncio.sleep(min(0.05 + lasted / 4, 2))
