"""The first program inside a sandbox. It runs as a bare script, and becomes the command that it is given.

It opens the sockets on which the sandbox's traffic arrives, and hands them to the supervisor outside. Nothing is ever
handed in: a socket of the host's network could be connected anew, to any address.
"""

import os
import signal
import socket
import sys

_LOOPBACK = "localhost,127.0.0.1,::1"


def _listen(place: str) -> socket.socket:
    if place.startswith("/"):
        (server := socket.socket(socket.AF_UNIX)).bind(place)
        server.listen()
        return server
    host, _, port = place.rpartition(":")
    return socket.create_server(
        (host.strip("[]"), int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
    )


def main() -> None:
    channel, has_own_loopback, *places = os.environ.pop("LDP_SANDBOX_ENTRY").split("\n")
    servers = [*map(_listen, places), _listen("127.0.0.1:0")]
    proxy = f"http://127.0.0.1:{servers[-1].getsockname()[1]}"
    variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": _LOOPBACK if has_own_loopback else ""}
    for name, value in variables.items():
        os.environ[name] = os.environ[name.lower()] = value
    with socket.socket(fileno=int(channel)) as supervisor:
        socket.send_fds(supervisor, [b"."], [server.fileno() for server in servers])
    for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):  # the supervisor and Python ignore them
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        print(f"{sys.argv[1]} cannot be run in the sandbox: {error.strerror}; {_FIX}", file=sys.stderr)
        sys.exit(127)


_FIX = "add the folders that it needs to `sandbox.read`"

if __name__ == "__main__":
    main()
