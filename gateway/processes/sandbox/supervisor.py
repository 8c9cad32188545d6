"""The parent of one sandbox, between it and its keeper. It serves its proxy, and looks after its logins and guards.

It is a program of its own, so connections outlive a gateway. As a keeper does, it imports all that it needs at its
start. A running gateway starts the supervisors of an upgrade, so a new key of the order needs a default.
"""

import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from gateway.processes.sandbox import placeholders
from gateway.processes.sandbox.logins import Login

_LOOK_SECS = 0.25


def main() -> NoReturn:
    order, command = json.loads(sys.argv[2]), sys.argv[3:]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is meant for the program, which bubblewrap's end would kill
    with placeholders.held(order["lock"], order["guarded"], [own for _, own in order["logins"]]):
        status = _supervise(order, command)
    os._exit(status if status >= 0 else 128 - status)


def _supervise(order: dict[str, Any], command: list[str]) -> int:
    logins, watch = [Login(*pair) for pair in order["logins"]], placeholders.Watch(path for path, _ in order["guarded"])
    for login in logins:
        login.exchange()
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    places = [*order["sockets"], *order["forwards"]]
    entry = "\n".join([str(theirs.fileno()), "own" * order["has_own_loopback"], *places])
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    child = os.posix_spawn(command[0], command, env | {"LDP_SANDBOX_ENTRY": entry, "NODE_USE_ENV_PROXY": "1"})
    theirs.close()
    with open(os.devnull, "r+b") as nowhere:
        for stream in (0, 1):
            os.dup2(nowhere.fileno(), stream)

    import threading  # these only now, while the sandbox is starting anyway

    from gateway.processes.sandbox.asking import Line
    from gateway.processes.sandbox.proxy import Proxy

    line = Line(order["line"])
    if servers := socket.recv_fds(ours, 1, len(places) + 1)[1]:
        Proxy(order["hosts"], order["unneeded"], line).serve(places, [socket.socket(fileno=one) for one in servers])
    else:
        line.tell_failed()
    ended = threading.Event()

    def look_after() -> None:
        is_last = False
        while not is_last:
            is_last = ended.wait(_LOOK_SECS)
            for login in logins:
                login.exchange()
            if not is_last and (path := watch.replaced()):
                os.kill(child, signal.SIGKILL)
                print(f"its sandbox was ended, as {path} was replaced outside; send the task again", file=sys.stderr)
                return

    (looking := threading.Thread(target=look_after)).start()
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # its id stays its own for as long as it may be killed
    ended.set()
    looking.join()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
