"""The index by which sessions are found."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.model.sessions import SessionRecord
from gateway.model.words import label_word, words_in
from gateway.store.engine.database import Sql

DESCRIPTION = 2**62  # stands for the task of a word from a title or a label, which outlasts all tasks
_UPSERT = """INSERT INTO words VALUES (?, ?, ?)
    ON CONFLICT (session, word) DO UPDATE SET task = excluded.task WHERE excluded.task > words.task"""
_SAMPLE = 500


class Search(NamedTuple):
    words: Sequence[str] = ()  # all of which a session must have
    by_activity: bool = False


async def add(sql: Sql, found: Iterable[tuple[int, str, int]]) -> None:
    """Each is a session, a word and a task."""
    last = {(session, word): task for session, word, task in sorted(found)}
    await sql.change_many(_UPSERT, [(*key, task) for key, task in last.items()])


async def describe(sql: Sql, record: SessionRecord) -> None:
    """Its labels replace those before. The words of an earlier title stay."""
    for (number,) in await sql.rows("SELECT number FROM sessions WHERE id = ?", record.id):
        await sql.change("DELETE FROM words WHERE session = ? AND word >= '#' AND word < '$'", number)
        pairs = [f"{key}={value}" for key, value in record.labels.items()] if isinstance(record.labels, dict) else []
        described = (*words_in(record.title or ""), *map(label_word, [*record.labels, *pairs]))
        await add(sql, [(number, word, DESCRIPTION) for word in described])


async def rarest_first(sql: Sql, words: Sequence[str]) -> list[str]:
    """By how far back its last few hundred sessions reach, which takes the same time however many there are."""
    last = f"SELECT session FROM words WHERE word = ? ORDER BY session DESC LIMIT {_SAMPLE}"
    select = f"SELECT count(*), coalesce(min(session), 0) FROM ({last}) AS last"
    samples = {word: (await sql.rows(select, word))[0] for word in words} if len(words) > 1 else {}
    return sorted(words, key=lambda word: samples.get(word, ()))
