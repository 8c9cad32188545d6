"""One caller's 1 KiB relays, one at a time, beside each flood of another caller's, and on the same gateway idle."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import floods
import harness
import uvloop
from relay import measure

FLOODS = ("large_relays", "small_relays", "abandoned_reads", "stuck_diffs", "talking_agents", "log_lines")
PROXY_CAN_TAKE = ("large_relays", "small_relays")


def slow_repository(path):
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test"]
    path.mkdir()
    for words in ("init -qb main", "commit -q --allow-empty -m First"):
        subprocess.run(["git", *who, *words.split()], cwd=path, check=True)
    subprocess.run(["git", "config", "filter.slow.clean", "sleep 10; cat"], cwd=path, check=True)
    return path


def idle_and_flooded(relay, name, secs):
    """p50 and p99 in milliseconds, of each."""
    idle = uvloop.run(measure(relay, 1, secs))[2:]
    command = [sys.executable, "-W", "ignore", floods.__file__, name, relay.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as flood:
        try:
            assert flood.stdout.readline()
            flooded = uvloop.run(measure(relay, 1, secs))[2:]
            assert flood.poll() is None
        finally:
            flood.terminate()
    return *idle, *flooded


def one_round(name, kind, options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=options.folder)))
        ours, theirs = (stack.enter_context(harness.peer("delegate", folder, *skill)) for skill in ((), ("heavy",)))
        if kind == "bare proxy":
            relay = harness.peer("proxy", folder, ours.url, theirs.url)
        else:
            tables = floods.tables(theirs, slow_repository(folder / "app"))
            relay = harness.gateway(folder, harness.relaying_to(ours) + tables)
        return idle_and_flooded(stack.enter_context(relay), name, options.secs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("floods", nargs="*", default=FLOODS, help=", ".join(FLOODS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--secs", type=float, default=4)
    parser.add_argument("--folder", help="where the store goes; it must be a real disk (default: the temporary folder)")
    options = parser.parse_args()
    print("| Flood | Relay | Idle p50, ms | Idle p99 | Flooded p50 | Flooded p99 |\n" + "|---" * 6 + "|")
    verdicts = []
    for name in options.floods:
        for kind in ("ldp-gateway", "bare proxy")[: 1 + (name in PROXY_CAN_TAKE)]:
            rounds = [one_round(name, kind, options) for _ in range(options.rounds)]
            figures = " | ".join(f"{median(column):.1f}" for column in zip(*rounds, strict=True))
            print(f"| {name} | {kind} | {figures} |", flush=True)
            if kind == "ldp-gateway":
                verdicts.append((f"p50 beside {name} / idle", median(one[2] / one[0] for one in rounds), 3))
    harness.judge(*verdicts)


if __name__ == "__main__":
    main()
