"""What each caller with a budget has spent today, and which of its tasks hold some back."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.json import Decoder

from gateway.model import clock
from gateway.model.usage import Spending, Usage
from gateway.store import settings
from gateway.store.accounting import usage
from gateway.store.engine.database import Sql
from protocol import jsontext

_SPENDING, _USAGE = Decoder(Spending), Decoder(Usage)


class Balance(NamedTuple):
    spending: Spending
    running: dict[str, Usage]  # by task, what it has used so far


def topic_for(caller: str) -> str:
    return f"\nbudget/{caller}"


async def recount(sql: Sql, caller: str) -> Balance:
    """From the ledger, as nothing is added up while a caller has no budget."""
    await sql.lock(topic_for(caller))
    await _save(sql, caller, Spending(clock.now().date(), *await usage.spent_since(sql, caller, clock.midnight())))
    return await _balance(sql, caller)


async def reserve(sql: Sql, caller: str, task: str, may_start: Callable[[Balance], bool]) -> tuple[Balance, bool]:
    await sql.lock(topic_for(caller))
    if allowed := may_start(balance := await _balance(sql, caller)):
        await sql.change(
            "UPDATE tasks SET reserved = ? WHERE caller = ? AND id = ? AND holder IS NOT NULL", b"{}", caller, task
        )
    return balance, allowed


async def exchange(sql: Sql, caller: str, so_far: Mapping[str, Usage]) -> Balance:
    """Tell the other nodes what this one's tasks have used so far, and learn the same of theirs."""
    await sql.lock(topic_for(caller))
    for task, used in so_far.items():
        if used:
            which = "caller = ? AND id = ? AND state = 'running'"
            await sql.change(f"UPDATE tasks SET reserved = ? WHERE {which}", jsontext.encode(used), caller, task)
    return await _balance(sql, caller)


async def settle(sql: Sql, caller: str, used: Usage | None, ran: bool) -> None:
    """Part of the transaction that ends an attempt."""
    await _save(sql, caller, (await _spending(sql, caller)).after(used, ran))
    sql.announce(topic_for(caller))


async def _balance(sql: Sql, caller: str) -> Balance:
    rows = await sql.rows(
        "SELECT id, reserved FROM tasks INDEXED BY tasks_reserving WHERE reserved IS NOT NULL AND caller = ?", caller
    )
    return Balance(await _spending(sql, caller), {task: _USAGE.decode(used) for task, used in rows})


async def _spending(sql: Sql, caller: str) -> Spending:
    stored, today = await settings.get(sql, topic_for(caller)), clock.now().date()
    return _SPENDING.decode(stored).on(today) if stored else Spending(today)


async def _save(sql: Sql, caller: str, spending: Spending) -> None:
    await settings.put(sql, topic_for(caller), jsontext.encode(spending).decode())
