"""The upstream ids under which delegates keep their contexts."""

from msgspec.json import Decoder

from gateway.model.sessions import Conversation
from gateway.store.engine.database import Sql
from protocol import jsontext

_RECORD = Decoder(Conversation)


async def in_scope(sql: Sql, scope: str) -> dict[str, Conversation]:
    """By delegate."""
    rows = await sql.rows("SELECT delegate, record FROM conversations WHERE scope = ?", scope)
    return {delegate: _RECORD.decode(record) for delegate, record in rows}


async def save(sql: Sql, *changed: tuple[str, Conversation]) -> None:
    """Each with its delegate."""
    latest = {(one.scope, delegate): one for delegate, one in sorted(changed, key=lambda pair: pair[1].frame)}
    await sql.change_many(
        """INSERT INTO conversations VALUES (?, ?, ?, ?)
           ON CONFLICT (scope, delegate) DO UPDATE SET frame = excluded.frame, record = excluded.record
           WHERE excluded.frame >= conversations.frame""",
        [(*key, one.frame, jsontext.encode(one)) for key, one in latest.items()],
    )
