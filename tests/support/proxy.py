"""A forward proxy with a login, for which every host is 127.0.0.1."""

import asyncio
import base64
from contextlib import suppress

from yarl import URL


class Proxy:
    def __init__(self):
        self.asked = []  # the method and target of each request
        self.refusal = None  # a status to answer with
        self._writers = []

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://me:p%40ss@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def stop(self):
        for one in (self._server, *self._writers):
            one.close()

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            await self._pass_on(reader, writer)
        writer.close()

    async def _pass_on(self, reader, writer):
        """One request, or one tunnel."""
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        method, target, _ = first.split()
        headers = {name.title(): value for name, value in (line.split(": ", 1) for line in lines)}
        self.asked.append((method, target))
        body = await reader.readexactly(int(headers.get("Content-Length", 0)))
        known = headers.pop("Proxy-Authorization", "") == "Basic " + base64.b64encode(b"me:p@ss").decode()
        if status := self.refusal if known else 407:
            writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            return
        url = URL(f"//{target}" if method == "CONNECT" else target)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", url.port)
        self._writers.append(to_server)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            head = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Connection": "close"}).items())
            to_server.write(f"{method} {url.raw_path_qs} HTTP/1.1\r\n{head}\r\n".encode() + body)
        await asyncio.gather(_copy(reader, to_server), _copy(from_server, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()
