"""The MCP server that an agent starts: it joins its stdio to the gateway's socket. It runs as a bare script."""

import os
import socket
import sys
import threading


def main() -> None:
    gateway = socket.socket(socket.AF_UNIX)
    gateway.connect(sys.argv[1])
    gateway.sendall(os.environ["LDP_GATEWAY_GRANT"].encode() + b"\n")

    def forward_requests() -> None:
        while data := os.read(0, 65536):
            gateway.sendall(data)
        gateway.shutdown(socket.SHUT_WR)

    threading.Thread(target=forward_requests, daemon=True).start()
    while data := gateway.recv(65536):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
