"""A real PostgreSQL server on loopback, in a folder of its own."""

import asyncio
import os
import shutil
import signal
import subprocess
import time
from glob import glob
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from tests.support.gateway import free_port

_PROGRAMS = os.pathsep.join([os.environ.get("PATH", ""), *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)])
_OWNER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}  # it refuses root


def why_unavailable():
    return None if shutil.which("initdb", path=_PROGRAMS) else "PostgreSQL's server is not installed"


class Postgres:
    def __init__(self, parent=None, **settings):
        self.folder, self.port, self._numbers = Path(mkdtemp(prefix="ldp-pg-", dir=parent)), free_port(), count()
        self._programs = Path(shutil.which("initdb", path=_PROGRAMS)).resolve().parent
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "port": self.port, **settings}
        if _OWNER:
            shutil.chown(self.folder, "nobody")
        self._run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in self._settings.items())]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **_OWNER)
        while self._run("pg_isready", "-h", "127.0.0.1", "-p", self.port, "-U", "test", check=False).returncode:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self):
        """Without a checkpoint, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        self.ask(self.url_of("postgres"), f"CREATE DATABASE {(name := f'store{next(self._numbers)}')}")
        return self.url_of(name)

    def url_of(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def ask(self, url, statement):
        return self._run("psql", "-XAt", url, "-c", statement).stdout.strip()

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **_OWNER)
        assert not (check and done.returncode), done.stderr
        return done


class FaultyWire:
    """Stands between a node and the server, and can lose notifications or cut a connection around a COMMIT."""

    def __init__(self, port):
        self.loses_notifications = False
        self.cut = None  # "before" or "after" the server has the next COMMIT that stores a task
        self._port = port
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()

    def in_place_of(self, url):
        return url.replace(f":{self._port}/", f":{self._server.sockets[0].getsockname()[1]}/") + "?sslmode=disable"

    async def _relay(self, from_node, to_node):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [to_node, to_server]

        async def upwards():
            has_task = False
            while data := await from_node.read(2**16):
                has_task = has_task or b"task_accepted" in data
                if self.cut and has_task and b"COMMIT" in data:
                    when, self.cut = self.cut, None
                    to_node.close()
                    return to_server.write(data if when == "after" else b"")
                has_task = has_task and b"COMMIT" not in data
                to_server.write(data)
            return None

        async def downwards():
            while head := await from_server.readexactly(5):
                body = await from_server.readexactly(int.from_bytes(head[1:]) - 4)
                if not (self.loses_notifications and head.startswith(b"A")):
                    to_node.write(head + body)

        pumps = [asyncio.create_task(upwards()), asyncio.create_task(downwards())]
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump, writer in zip(pumps, (to_node, to_server), strict=True):
            pump.cancel()
            writer.close()
        await asyncio.gather(*pumps, return_exceptions=True)
