"""A real PostgreSQL server on loopback, in a folder of its own."""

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
