"""The client's methods for the routes about the gateway itself."""

from datetime import datetime
from typing import Any

from gateway.client.connection import ClientPart
from gateway.model.api import CallerInfo, DelegateStatus, Page, SignInLink
from gateway.model.reports import Activity, AuditEntry, BudgetStatus, NodeRemoval, NodeStatus
from gateway.model.usage import UsageTotals


class Reports(ClientPart):
    async def whoami(self) -> CallerInfo:
        return await self._call("GET", ("whoami",), CallerInfo)

    async def sign_in_link(self) -> SignInLink:
        """A code that signs a browser in to the console once, as this caller."""
        return await self._call("POST", ("sign-in", "links"), SignInLink)

    async def delegates(self) -> list[DelegateStatus]:
        return (await self._call("GET", ("delegates",), Page[DelegateStatus])).items

    async def nodes(self) -> list[NodeStatus]:
        return (await self._call("GET", ("nodes",), Page[NodeStatus])).items

    async def remove_node(self, name: str) -> NodeRemoval:
        """Forget a node that is away, and close the sessions whose workspaces it had."""
        return await self._call("POST", ("nodes", name, "remove"), NodeRemoval)

    async def budgets(self) -> list[BudgetStatus]:
        return (await self._call("GET", ("budgets",), Page[BudgetStatus])).items

    async def usage(
        self,
        *,
        session: str | None = None,
        delegate: str | None = None,
        caller: str | None = None,
        since: datetime | None = None,
        project: str | None = None,
    ) -> UsageTotals:
        query: dict[str, Any] = {"session": session, "delegate": delegate, "caller": caller, "project": project}
        return await self._call("GET", ("usage",), UsageTotals, since=_moment(since), **query)

    async def activity(
        self,
        *,
        delegate: str | None = None,
        caller: str | None = None,
        since: datetime | None = None,
        step_secs: int | None = None,
    ) -> list[Activity]:
        page = await self._call(
            "GET",
            ("activity",),
            Page[Activity],
            delegate=delegate,
            caller=caller,
            since=_moment(since),
            step_secs=step_secs,
        )
        return page.items

    async def audit(
        self,
        *,
        session: str | None = None,
        caller: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[AuditEntry]:
        return await self._call(
            "GET", ("audit",), Page[AuditEntry], session=session, caller=caller, limit=limit, cursor=cursor
        )


def _moment(since: datetime | None) -> str | None:
    return since.astimezone().isoformat() if since else None
