"""The links' HTTP client, against servers that write their replies byte by byte as a test says."""

import asyncio
import gzip
import socket
import ssl
from contextlib import suppress

import pytest
import trustme
from yarl import URL

from gateway.links.http_client import HttpClient, NotConnected
from gateway.links.http_connection import HttpError
from tests.support.gateway import free_port
from tests.support.waiting import until

OK, CHUNKED = b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
HI = OK + b"Content-Length: 2\r\n\r\nhi"
PACKED = OK + b"Content-Encoding: gzip\r\n\r\n"


@pytest.fixture
async def serve():
    """Gives a client, and the server's side of each connection. The server answers every request with `reply`."""
    writers, closers = [], []

    async def start(reply, close=False, tls=False):
        async def answer(reader, writer):
            writers.append(writer)
            with suppress(OSError, asyncio.IncompleteReadError):
                while not writer.is_closing():
                    await reader.readuntil(b"\r\n\r\n")
                    writer.write(reply)
                    if close:
                        writer.close()
            writer.close()

        theirs = ours = None
        if tls:
            authority = trustme.CA()
            authority.issue_cert("localhost").configure_cert(theirs := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            authority.configure_trust(ours := ssl.create_default_context())
        server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=theirs)
        url = URL(f"{'https' if tls else 'http'}://localhost:{server.sockets[0].getsockname()[1]}")
        closers.extend([server, client := HttpClient(url, {}, 30, ours)])
        return client, writers

    yield start
    for one in (*closers, *writers):
        one.close()


async def get(client, limit=2**26, body=b""):
    with await client.request("POST", "/", {}, body) as response:
        return await response.read(limit)


@pytest.mark.parametrize(
    ("reply", "close", "body", "connections"),
    [
        (HI, False, b"hi", 1),
        (HI.replace(b"\r\n", b"\n"), False, b"hi", 1),
        (CHUNKED + b"1\r\nh\r\n1;a=b\r\ni\r\n0\r\nTrailer: x\r\n\r\n", False, b"hi", 1),
        (b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + HI, False, b"hi", 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, b"", 1),
        (OK + b"\r\nhi", True, b"hi", 2),
        (PACKED + gzip.compress(b"hi", mtime=0), True, b"hi", 2),
        (OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi", False, b"hi", 2),
        (HI.replace(b"1.1", b"1.0"), False, b"hi", 2),
        (HI + HI.replace(b"hi", b"no"), False, b"hi", 2),
    ],
)
async def test_every_framing_is_read_and_only_a_clean_connection_is_used_again(serve, reply, close, body, connections):
    client, seen = await serve(reply, close)
    assert (await get(client), await get(client), len(seen)) == (body, body, connections)


@pytest.mark.parametrize(
    ("reply", "close", "words"),
    [
        (b"", True, "closed before"),
        (HI[:-1], True, "closed before"),
        (CHUNKED + b"2\r\nhi\r\n", True, "closed before"),
        (CHUNKED + b"zz\r\n", False, "badly framed"),
        (b"SSH-2.0-OpenSSH\r\n", False, "not HTTP"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", False, "not HTTP"),
        (PACKED + b"plain", False, "badly compressed"),
        (OK + b"A: " + b"a" * 70_000, False, "65536 bytes"),
        (OK + b"A: bcdefghij\r\n" * 7000 + b"\r\n", False, "65536 bytes"),
        (CHUNKED + b"0\r\nA: " + b"a" * 700_000, False, "65536 bytes"),
    ],
    ids=range(10),
)
async def test_a_fault_after_sending_is_never_taken_for_not_sent(serve, reply, close, words):
    client, seen = await serve(reply, close)
    with pytest.raises(HttpError, match=words) as caught:
        await get(client)
    assert (isinstance(caught.value, NotConnected), len(seen)) == (False, 1)


async def test_a_refused_connection_and_a_silent_handshake_are_not_sent():
    with pytest.raises(NotConnected, match="refused"):
        await get(HttpClient(URL(f"http://127.0.0.1:{free_port()}"), {}, 30))
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(NotConnected, match="connect_secs"):
        await get(HttpClient(URL(f"https://127.0.0.1:{silent.getsockname()[1]}"), {}, 0.1))


@pytest.mark.parametrize("tls", [False, True])
async def test_reading_pauses_until_the_body_is_taken(serve, tls):
    size = 2**25
    client, seen = await serve(OK + b"Content-Length: %d\r\n\r\n" % size + bytes(size), close=True, tls=tls)
    with await client.request("GET", "/", {}, b"") as response:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(seen[0].wait_closed()), 0.3)
        sizes = [len(chunk) async for chunk in response]
    assert (sum(sizes), max(sizes) < 2**20) == (size, True)


async def test_a_compressed_body_counts_at_its_full_size(serve):
    client, _ = await serve(PACKED + gzip.compress(bytes(2**22)), close=True)
    assert (await get(client, 2**20), await get(client)) == (None, bytes(2**22))


async def test_an_abandoned_request_closes_its_connection(serve):
    client, seen = await serve(b"")
    asking = asyncio.create_task(get(client))
    await until(lambda: seen)
    asking.cancel()
    await until(seen[0].is_closing)


async def test_a_close_that_the_event_loop_has_not_seen_yet_costs_no_request(serve):
    client, seen = await serve(HI)
    await get(client)
    seen[0].get_extra_info("socket").shutdown(socket.SHUT_WR)
    assert (await get(client), len(seen)) == (b"hi", 2)


async def test_idle_time_counts_from_the_replys_end_and_not_from_its_reading(serve):
    client, seen = await serve(HI)
    with await client.request("GET", "/", {}, b""):
        await asyncio.sleep(1)
    assert (await get(client), len(seen)) == (b"hi", 2)
    await until(seen[1].is_closing)
