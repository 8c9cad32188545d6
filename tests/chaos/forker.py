"""Forks a gateway for each line that it reads, and tells of its pid and its end among the lines of its log.

Imports are most of what a start costs, and they touch no state, so they are done once for all lives.
"""

import gc
import json
import os
import sys
from importlib import import_module

from gateway.cli import main


def tell(event, **fields):
    os.write(2, f"\n{json.dumps({'event': event, **fields})}\n".encode())  # a kill may have cut the last line


for module in ("app", "cli.serve", "cli.host", "pauses", "store.engine.postgres.database"):
    import_module(f"gateway.{module}")
gc.freeze()
while os.read(0, 1):
    if (pid := os.fork()) == 0:
        os.setsid()  # as a daemon has
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        tell("forked", pid=os.getpid())
        sys.exit(main())
    tell("reaped", status=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
