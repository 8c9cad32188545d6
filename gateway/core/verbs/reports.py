"""What has been used and done: usage, activity over time, and the audit trail."""

from datetime import datetime, timedelta

from gateway.config.schema import Caller
from gateway.core.runner.tally import Tally
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model import clock
from gateway.model.api import Page
from gateway.model.reports import Activity, AuditEntry
from gateway.model.usage import UsageTotals, totals_of
from gateway.store.accounting import activity, audit, usage
from gateway.store.engine.database import Database


class Reports:
    def __init__(self, database: Database, tally: Tally, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._database = database
        self._tally = tally

    async def activity(
        self, caller: Caller, filters: dict[str, str], since: datetime | None, step_secs: int
    ) -> Page[Activity]:
        await self._tally.save()
        start = since or clock.now() - timedelta(days=1)
        return Page(await self._database.read(activity.series, caller.narrow(filters), start, step_secs))

    async def usage(self, caller: Caller, filters: dict[str, str], since: datetime | None) -> UsageTotals:
        filters = await self._workspaces.with_project_named(caller, filters)
        wanted = {
            "session_project" if key == "project" else key: value for key, value in caller.narrow(filters).items()
        }
        read = self._database.read
        return totals_of(await read(usage.ledger, wanted, since), await read(usage.by_project, wanted, since))

    async def audit(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[AuditEntry]:
        return await self._database.read(audit.page, caller.narrow(filters), cursor, limit)
