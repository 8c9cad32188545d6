"""A program that does the gateway's imports once, and forks a gateway for each order on its stdin.

Imports are most of what a start costs, and they touch no state. `tests.support.forking` is the other end.
"""

import gc
import json
import os
import signal
import socket
import sys
from importlib import import_module

from gateway.cli import main


def next_order():
    """It returns only in a child, once for each order."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as orders:
        while True:
            size, descriptors, _, _ = socket.recv_fds(orders, 8, 2)
            if not size:
                sys.exit()
            order = json.loads(orders.recv(int(size), socket.MSG_WAITALL))
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return order, *descriptors
            for one in descriptors:
                os.close(one)


def run(order, stderr, news):
    """`news` gets the gateway's pid, and then its exit status."""
    if pid := os.fork():
        os.close(stderr)
        os.write(news, b"%d\n" % pid)
        os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()  # as a daemon has
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream, source in enumerate((nothing, nothing, stderr)):
        os.dup2(source, stream)
    for one in (nothing, stderr, news):
        os.close(one)
    os.environ.clear()
    os.environ.update(order["env"])
    sys.argv, sys.orig_argv = order["command"], [sys.executable, *order["command"]]
    main()


if __name__ == "__main__":
    for module in ("app", "cli.serve", "cli.host", "pauses", "store.engine.postgres.database"):
        import_module(f"gateway.{module}")
    gc.freeze()
    run(*next_order())
