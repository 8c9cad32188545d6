"""How long commands take: `--help` beside the daemon's start, and `send` beside acpx, for one turn of the echo agent.

It needs the acpx that .ci/install-peers installs.
"""

import argparse
import shlex
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
from peers import SECRET

from gateway.agents.echo import Echo

AGENTS = Path(__file__).parents[1] / ".agents"
ECHO = 'delegates.echo.agent = "echo"'


def run_secs(folder, says, *command):
    began = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env={"HOME": folder}, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0 and says in done.stdout, done
    return time.perf_counter() - began


def start_secs(folder):
    with harness.gateway(folder / "starts", ECHO) as daemon:
        return daemon.start_secs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    with TemporaryDirectory() as name, harness.gateway(folder := Path(name), ECHO) as daemon:
        ours = Path(sys.executable).with_name("ldp-gateway")
        acpx = AGENTS / "node/bin/node", AGENTS / "peers/node_modules/acpx/dist/cli.js"
        send = partial(run_secs, folder, "hello", ours, "send", "echo", "hello")
        commands = {
            "--help": partial(run_secs, folder, "Commands", ours, "--help"),
            "start": partial(start_secs, folder),
            "send": partial(send, "--config", "config.toml"),
            "acpx": partial(run_secs, folder, "hello", *acpx, "--agent", shlex.join(Echo.command), "exec", "hello"),
            "send with a URL": partial(send, "--url", daemon.url, "--token", SECRET),
        }
        secs = harness.interleaved(lambda command: command(), commands, rounds)
    for name, times in secs.items():
        print(f"{name}: {median(times):.3f} s")
    limits = {("--help", "start"): 0.3, ("send", "acpx"): 0.5, ("send with a URL", "acpx"): 0.5}
    harness.judge(
        *[
            (name := f"{one} / {other}", harness.ratio(name, secs[one], secs[other]), limit)
            for (one, other), limit in limits.items()
        ]
    )


if __name__ == "__main__":
    main()
