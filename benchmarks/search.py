"""A search among 100,000 sessions, beside one among 10,000, on SQLite and on PostgreSQL."""

import asyncio
import json
import random
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import asyncpg
import harness
from peers import SECRET, SKILL

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres

SIZES, ROUNDS, WORDS_EACH = (10_000, 100_000), 30, 30
QUERIES = {"a word in every session": "w0", "a word in ten": "needle", "both": "w0+needle", "a word in none": "absent"}


def call(gateway, path, body=None):
    headers = {"Authorization": f"Bearer {SECRET}", "Prefer": "wait=60"}
    with urlopen(Request(gateway.url + path, body and json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def copies(template, count):
    """Rows like those of one real session, with words as unevenly common as those of a language."""
    chance, record = random.Random(1), json.loads(template["record"])
    sessions, words = [], []
    for number in range(2, count + 1):
        id = f"session-{number}"
        sessions.append(
            tuple(
                (template | {"number": number, "id": id, "record": json.dumps(record | {"id": id}).encode()}).values()
            )
        )
        said = {"w0", *(f"w{int(50_000 ** chance.random())}" for _ in range(WORDS_EACH))}
        words += [(number, word, 1) for word in said | ({"needle"} if number % (count // 10) == 0 else set())]
    return {"sessions": sessions, "words": words}


def fill_sqlite(path, count):
    with closing(sqlite3.connect(path)) as store, store:
        store.row_factory = sqlite3.Row
        for table, rows in copies(dict(store.execute("SELECT * FROM sessions").fetchone()), count).items():
            store.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


async def fill_postgres(url, count):
    store = await asyncpg.connect(url)
    for table, rows in copies(dict(await store.fetchrow("SELECT * FROM sessions")), count).items():
        await store.copy_records_to_table(table, records=rows)
    await store.execute("ANALYZE")  # as autovacuum would have by then
    await store.close()


def millis(gateway, query):
    began = time.perf_counter()
    found = call(gateway, f"/v1/sessions?limit=20&{query}")["items"]
    assert len(found) == (0 if "absent" in query else 10 if "needle" in query else 20)
    return (time.perf_counter() - began) * 1e3


def main():
    verdicts = []
    with TemporaryDirectory() as top, Postgres() as postgres, harness.peer("delegate", Path(top)) as upstream:
        for store in ("SQLite", "PostgreSQL"):
            with ExitStack() as stack:
                gateways = []
                for count in SIZES:
                    folder, url = Path(top, f"{store}-{count}"), store == "PostgreSQL" and postgres.new_database()
                    settings = f', database = "{url}", node = "a"' if url else ""
                    gateways.append(
                        one := stack.enter_context(harness.gateway(folder, harness.relaying_to(upstream), settings))
                    )
                    call(one, "/v1/tasks", {"skill": SKILL, "input": "first"})
                    asyncio.run(fill_postgres(url, count)) if url else fill_sqlite(folder / "state/gateway.db", count)
                queries = {name: f"q={words}" for name, words in QUERIES.items()} | {"by activity": "order=activity"}
                for name, query in queries.items():
                    rounds = [[millis(gateway, query) for gateway in gateways] for _ in range(ROUNDS)]
                    small, large = (median(column) for column in zip(*rounds, strict=True))
                    print(f"{store}, {name}: {small:.1f} and {large:.1f} ms")
                    if name in QUERIES:
                        verdicts.append((f"{store}, {name}: 100,000 / 10,000", large / small, 3))
    harness.judge(*verdicts)


if __name__ == "__main__":
    main()
