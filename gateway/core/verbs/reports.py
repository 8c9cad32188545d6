"""What has been used and done: usage, activity over time, and the audit trail."""

from datetime import datetime, timedelta

from msgspec import Struct

from gateway.config.schema import Caller
from gateway.model import clock
from gateway.model.api import Page
from gateway.model.reports import Activity, AuditEntry
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.usage import Usage, UsageTotals, totals_of
from gateway.store.accounting import activity, audit, usage
from gateway.store.engine.database import Database, StoreUnavailable


class _Tally(Struct):
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    millis: float = 0
    used: Usage = Usage()


class Reports:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[tuple[int, str, str], _Tally] = {}

    def count(self, ended: Task) -> None:
        """Tallied in memory and saved by the sweep, which keeps a write off each task's path."""
        assert ended.ended_at
        key = int(ended.ended_at.timestamp()) // activity.STEP_SECS * activity.STEP_SECS, ended.caller, ended.delegate
        tally = self._unsaved.get(key) or self._unsaved.setdefault(key, _Tally())
        setattr(tally, ended.state, getattr(tally, ended.state) + 1)
        if ended.state == TaskState.COMPLETED:
            tally.millis += (ended.ended_at - ended.created_at).total_seconds() * 1000
        if ended.usage:
            tally.used += ended.usage

    async def save(self) -> None:
        if self._unsaved and not self._database.problem:
            tallies, self._unsaved = self._unsaved, {}
            rows = [
                (
                    *key,
                    one.completed,
                    one.failed,
                    one.cancelled,
                    one.millis,
                    tokens and float(tokens),
                    one.used.cost_usd,
                )
                for key, one in tallies.items()
                for tokens in [one.used.total_tokens]
            ]
            try:
                await self._database.write(activity.add, rows)
            except StoreUnavailable:
                self._unsaved = tallies | self._unsaved
                raise

    async def activity(
        self, caller: Caller, filters: dict[str, str], since: datetime | None, step_secs: int
    ) -> Page[Activity]:
        await self.save()
        start = since or clock.now() - timedelta(days=1)
        return Page(await self._database.read(activity.series, caller.narrow(filters), start, step_secs))

    async def usage(self, caller: Caller, filters: dict[str, str], since: datetime | None) -> UsageTotals:
        return totals_of(await self._database.read(usage.ledger, caller.narrow(filters), since))

    async def audit(self, caller: Caller, filters: dict[str, str], cursor: int | None, limit: int) -> Page[AuditEntry]:
        return await self._database.read(audit.page, caller.narrow(filters), cursor, limit)
