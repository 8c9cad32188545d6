"""Keepers that are unwanted, dead, frozen, of another version or another user's."""

import os
import socket

import pytest

from gateway.processes import attachment, keepers
from gateway.processes.addresses import connect
from gateway.processes.channel import Channel, Kind
from gateway.processes.spec import Cause
from tests.processes.conftest import LIMITS, Heard
from tests.support.waiting import alive, until


async def left_running(bench):
    heard = await bench.puppet()
    heard.process.hold("turn", LIMITS)
    heard.process.detach()
    return heard


async def test_keepers_are_listed_and_a_stop_removes_a_stale_socket(bench):
    assert bench.keepers.ids() == []  # there is no folder yet
    wanted, unwanted, dead = [await left_running(bench) for _ in range(3)]
    os.kill(dead.keeper, 9)
    await until(lambda: not alive(dead.keeper))
    for id in set(bench.keepers.ids()) - {wanted.process.id}:
        await bench.keepers.stop(id)
    assert [alive(heard.agent) for heard in (wanted, unwanted, dead)] == [True, False, False]
    assert [path.stem for path in bench.folder.iterdir()] == [wanted.process.id]


async def test_there_is_no_attaching_to_a_stale_socket_a_file_or_a_path(bench):
    dead = await left_running(bench)
    os.kill(dead.keeper, 9)
    await until(lambda: not alive(dead.keeper))
    (bench.folder / f"{'0' * 32}.sock").write_text(str(os.getpid()))
    (outside := bench.folder.parent / "other.sock").touch()
    for id in (dead.process.id, "0" * 32, "1" * 32, "../other", ""):
        assert await bench.keepers.attach(id, Heard()) is None
    assert (list(bench.folder.iterdir()), outside.exists()) == ([], True)


async def test_a_keeper_of_an_unknown_version_is_stopped(bench, monkeypatch):
    heard = await left_running(bench)
    monkeypatch.setattr(keepers, "VERSION", 2)
    assert await bench.keepers.attach(heard.process.id, Heard()) is None
    assert not alive(heard.agent)
    with pytest.raises(OSError, match="another version"):
        await bench.puppet()


async def test_the_greeting_and_the_stop_are_the_bytes_that_every_version_keeps(bench):
    heard = await left_running(bench)
    with connect(next(bench.folder.iterdir())) as connection:
        connection.settimeout(30)
        connection.sendall(b"\x02" + bytes(8))
        assert connection.makefile("rb").read() == b"\x01" + bytes(7) + b"\x011"
    assert not alive(heard.agent)


@pytest.mark.parametrize("way", ["process", "id", "attach"])
async def test_a_frozen_keeper_is_killed_with_its_descendants(bench, freeze, monkeypatch, way):
    for module, name in ((keepers, "STOP_SECS"), (keepers, "_ATTACH_SECS"), (attachment, "STOP_SECS")):
        monkeypatch.setattr(module, name, 0.1)
    heard = await bench.puppet()
    orphan = int(await heard.ask("spawn()"))
    await freeze(heard.keeper)
    if way == "attach":
        assert await bench.keepers.attach(heard.process.id, Heard()) is None
    else:
        await (heard.process.stop() if way == "process" else bench.keepers.stop(heard.process.id))
    assert not any(map(alive, (heard.agent, orphan, heard.keeper)))
    assert ((await heard.ending()).cause, list(bench.folder.iterdir())) == (Cause.KEEPER_LOST, [])


async def test_nonsense_and_silence_on_other_connections_do_not_disturb_the_turn(bench):
    heard = await bench.puppet()
    path = next(bench.folder.iterdir())
    with connect(path), connect(path) as noisy, connect(path) as unattached:
        noisy.send(b"GET / HTTP/1.1\r\n\r\n")
        Channel(unattached).send_bytes(Kind.WRITE, b"null\nsys.exit()\n")
        assert await heard.ask("say(1)") == b"1"
    assert await heard.ask("say(2)") == b"2"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
async def test_another_user_is_refused_even_if_the_modes_let_it_in(bench, monkeypatch):
    heard = await bench.puppet()
    path = next(bench.folder.iterdir())
    bench.folder.chmod(0o777)
    path.chmod(0o777)
    monkeypatch.chdir(bench.folder)
    with socket.socket(socket.AF_UNIX) as stranger:
        os.seteuid(65534)
        try:
            stranger.connect(path.name)
        finally:
            os.seteuid(0)
        channel = Channel(stranger)
        channel.send(Kind.ATTACH)
        channel.send(Kind.STOP)
        await until(lambda: channel.receive() or channel.at_eof)
        assert channel.next_frame() is None
    assert await heard.ask("say('mine')") == b"mine"
