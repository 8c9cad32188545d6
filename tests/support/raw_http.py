"""Clients that stop halfway."""

import asyncio
import socket

from yarl import URL


async def begin(gateway, method, path, who=None, length=0, start=b"", **headers):
    """Send a request's head and the `start` of its body, and read nothing."""
    url, connection = URL(gateway.url), socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((url.host, url.port))
    reader, writer = await asyncio.open_connection(sock=connection, limit=1024)
    headers |= {"Host": "localhost", "Content-Length": length} | (
        {"Authorization": f"Bearer {who}-token"} if who else {}
    )
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    writer.write("\r\n".join(lines).encode() + start)
    return reader, writer


async def status_of(reader):
    return int((await reader.readline()).split()[1])


def hang_up(clients):
    for _, writer in clients:
        writer.transport.abort()
