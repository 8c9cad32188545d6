"""A gateway's peak memory under each load that could use it up, and under ten times that. Linux only."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import floods
import harness

LOADS = {"large_tasks": 80, "slow_readers": 30, "unfinished_uploads": 40, "large_turns": 40, "long_answers": 8}


def peak_mib(name, count, parent):
    with (
        TemporaryDirectory(dir=parent) as folder,
        harness.peer("delegate", Path(folder), "heavy") as upstream,
        harness.gateway(Path(folder), floods.tables(upstream)) as gateway,
    ):
        subprocess.run([sys.executable, "-W", "ignore", floods.__file__, name, gateway.url, str(count)], check=True)
        return gateway.peak_mib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", default=LOADS, help=", ".join(LOADS))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--folder", help="where the store goes; it needs 15 GB (default: the temporary folder)")
    options = parser.parse_args()
    sizes = [(name, LOADS[name] * times) for name in options.loads for times in options.times]
    harness.judge(*[(f"{count} {name}, peak MiB", peak_mib(name, count, options.folder), 400) for name, count in sizes])


if __name__ == "__main__":
    main()
