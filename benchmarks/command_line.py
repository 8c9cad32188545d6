"""How long `ldp-gateway --help` takes, beside the daemon's time from start to its first answer."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import gateway, judge

ROUNDS = 15


def main():
    helps, starts = [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-m", "gateway", "--help"], stdout=subprocess.DEVNULL, check=True)
            helps.append(time.perf_counter() - began)
            with gateway(Path(folder), 'delegates.echo.agent = "echo"') as daemon:
                starts.append(daemon.start_secs)
    print(f"--help: {median(helps):.3f} s; the daemon's start: {median(starts):.3f} s")
    judge(("--help / start", median(helps) / median(starts), 0.3))


if __name__ == "__main__":
    main()
