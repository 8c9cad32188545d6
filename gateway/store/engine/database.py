"""What transactions need of a database, whichever it is."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

Row = tuple[Any, ...]

PAGE_BYTES = 4 * 2**20
RETRY_SECS = 0.25  # between tries of a store that is failing
WAIT_SECS = 5  # after which a write that has not begun is refused
# Announced like a session, whose id cannot hold a newline.
WORK, NOTICES, NODES = "\nwork", "\nnotices", "\nnodes"


_CONDITIONS = {
    "id_from": "id >= ?",
    "id_below": "id < ?",
    "session_project": "session IN (SELECT id FROM sessions WHERE project = ?)",
}


class StoreUnavailable(Exception):
    """The database failed, and the transaction was not committed."""


class Conflict(StoreUnavailable):
    """Another task is running in the lane, so the transaction may succeed once that has ended."""


class Sql(Protocol):
    """A connection in a transaction. It is awaited so that a database over a socket can be one."""

    async def rows(self, statement: str, *values: object) -> list[Row]: ...

    async def change(self, statement: str, *values: object) -> int:
        """Run a statement and count the rows that it changed."""

    async def change_many(self, statement: str, rows: Sequence[Row]) -> int:
        """Likewise, with the statement's one `VALUES (...)` repeated for all the rows."""

    async def lock(self, *keys: str) -> None:
        """Keep other nodes' transactions on these keys out until the commit. Call it first, so none can deadlock."""

    def will_load(self, size: int) -> None:
        """Call this before reading so many bytes. The transaction may be stopped, and run again when there is room."""

    def announce(self, topic: str) -> None:
        """Have every node's `Database.on_change` told of this after the commit. Most topics are sessions' ids."""


Transaction = Callable[Concatenate[Sql, P], Coroutine[Any, Any, T]]


class Database(Protocol):
    problem: str | None  # why the last write failed, until one succeeds
    on_change: Callable[[str], None]  # a hint, which may be lost on its way from another node
    is_contended: Callable[
        [], bool
    ]  # whether several callers are active, so that no commit should wait for more writes

    def write(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        """Commit durably, no later than the writes after it. It may run more than once before that."""

    def write_together(self, transaction: Transaction[[Sequence[T]], None], item: T) -> Awaitable[None]:
        """As `write`, but the items that wait for one commit may go to one call, which takes all or raises."""

    def read(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]: ...

    async def inspect(self) -> None:
        """Look for trouble that no write shows, and tell the operator. Call it every few seconds."""

    async def close(self) -> None: ...


class SharedDatabase(Database, Protocol):
    """One that several nodes use."""

    @property
    def holder(self) -> str | None: ...

    def write_as(self, holder: str) -> None:
        """From now on, `write` commits only while this holder has its lease."""

    @property
    def connected_secs(self) -> float:
        """Without a break."""

    def write_apart(self, transaction: Transaction[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        """Commit without a lease, and without waiting behind other writes. If it fails, it may have committed."""


def end_of(session: str, task: str) -> str:
    """The topic that is announced when a task ends."""
    return f"{session}\n{task}"


def fit_page(sized: Sequence[Row], limit: int, most_bytes: int = PAGE_BYTES) -> tuple[Sequence[Row], bool]:
    """Of up to `limit + 1` rows that end in a size, those that make a page, and whether more remain.

    A row that is larger than a page makes one by itself.
    """
    total = 0
    for count, row in enumerate(sized):
        total += row[-1]
        if count == limit or (count and total > most_bytes):
            return sized[:count], True
    return sized, False


def placeholders(values: Sequence[object]) -> str:
    """What goes inside `IN (...)` or `VALUES (...)`."""
    return ", ".join("?" * len(values)) or "''"


def with_prefix(filters: dict[str, str]) -> dict[str, str]:
    """A `prefix` of the id becomes a range, which an index can serve."""
    rest = {name: value for name, value in filters.items() if name != "prefix"}
    return rest | {"id_from": prefix, "id_below": prefix + "\U0010ffff"} if (prefix := filters.get("prefix")) else rest


def matching(filters: dict[str, str]) -> str:
    """The start of a WHERE clause, with one placeholder for each filter. Most are named after columns."""
    return "".join(f"{_CONDITIONS.get(name, f'{name} = ?')} AND " for name in filters)


async def newest_first(
    sql: Sql,
    table: str,
    columns: str,
    size: str,
    filters: dict[str, str],
    before: int | None,
    limit: int,
    also: str = "",
) -> tuple[list[Row], str | None]:
    """A page of a table by its `number`, and the next page's cursor. Only the filters' values may be a caller's."""
    where = f"{matching(filters := with_prefix(filters))} number < ?{also}"
    select, values = f"FROM {table} WHERE {where} ORDER BY number DESC LIMIT ?", (*filters.values(), before or 2**62)
    fitting, more = fit_page(await sql.rows(f"SELECT number, {size} {select}", *values, limit + 1), limit)
    sql.will_load(sum(size for _, size in fitting))
    return await sql.rows(f"SELECT {columns} {select}", *values, len(fitting)), str(fitting[-1][0]) if more else None
