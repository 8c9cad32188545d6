"""What a relayed task costs a node on PostgreSQL, alone and as one of three, beside a gateway on SQLite."""

import asyncio
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import uvloop
from relay import measure

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.postgres import Postgres

ROUNDS, SECS, CONNECTIONS = 5, 3, 64


async def load(nodes, postgres, url):
    """CPU microseconds and transactions per task, and tasks per second. Each node has its own connections."""

    def transactions():
        return int(postgres.ask(url, "SELECT pg_current_xact_id()")) if url else 0

    before, cpu, stored = transactions(), harness.cpu_secs(nodes), harness.tasks_ended(nodes)
    results = await asyncio.gather(*(measure(node, CONNECTIONS, SECS) for node in nodes))
    cpu, count = harness.cpu_secs(nodes) - cpu, harness.tasks_ended(nodes) - stored
    return cpu / count * 1e6, (transactions() - before) / count, sum(result[1] for result in results)


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        postgres, upstream = stack.enter_context(Postgres()), stack.enter_context(harness.peer("delegate", folder))

        def start(name, count, url):
            homes = [folder / f"{name}-{number}" for number in range(count)]
            shared = [f', database = "{url}", node = "{home.name}"' if url else "" for home in homes]
            return [
                stack.enter_context(harness.gateway(home, harness.relaying_to(upstream), settings))
                for home, settings in zip(homes, shared, strict=True)
            ], url

        setups = {
            "SQLite": start("sqlite", 1, None),
            "PostgreSQL, 1 node": start("one", 1, postgres.new_database()),
            "PostgreSQL, 3 nodes": start("three", 3, postgres.new_database()),
        }
        rounds = {name: [] for name in setups}
        for _ in range(ROUNDS):
            for name, (nodes, url) in setups.items():
                rounds[name].append(uvloop.run(load(nodes, postgres, url)))
    figures = {name: [median(column) for column in zip(*results, strict=True)] for name, results in rounds.items()}
    for name, (cpu, transactions, rate) in figures.items():
        print(
            f"{name}: {cpu:.0f} µs of CPU and {transactions:.3f} PostgreSQL transactions per task, {rate:.0f} a second"
        )
    sqlite, one, three = (cpu for cpu, _, _ in figures.values())
    harness.judge(("one node / SQLite", one / sqlite, 2), ("three nodes / one", three / one, 1.2))


if __name__ == "__main__":
    main()
