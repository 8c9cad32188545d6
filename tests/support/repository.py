"""Real git repositories."""

import os
import shutil
import subprocess
from pathlib import Path

_TOOLS = "basename bwrap cat cp git-crypt git-lfs install ls mkdir rm sed seq sh sleep touch tr uname yes"


def add_tools(home):
    """What git's own scripts and a project's commands need, on the PATH of a gateway with this home."""
    (home / "bin").mkdir(exist_ok=True)
    for name in _TOOLS.split():
        if (found := shutil.which(name)) and not (home / "bin" / name).exists():
            (home / "bin" / name).symlink_to(found)


class Repository:
    def __init__(self, path):
        self.path = Path(path)
        self.as_project = {"app": {"path": str(path)}}

    @classmethod
    def new(cls, path):
        path.mkdir()
        repository = cls(path)
        repository.git("init", "-b", "main")
        return repository.write("README.md", "one\n").write("notes.txt", "notes\n").commit("First")

    def with_remote(self):
        """Gives a new bare `origin` that has its branches."""
        remote = Repository(self.path.with_name(f"{self.path.name}.git"))
        self.git("clone", "--quiet", "--bare", ".", remote.path)
        self.git("remote", "add", "origin", remote.path)
        self.git("fetch", "--quiet", "origin")
        return remote

    def clone(self, name, *options):
        self.git("clone", "--quiet", *options, self.path.as_uri(), self.path.with_name(name))
        return Repository(self.path.with_name(name))

    def with_submodule(self, name="lib"):
        inner = Repository.new(self.path.with_name(f"{name} source")).write("lib.txt", "library\n").commit()
        self.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner.path, name)
        self.commit("Add a submodule")
        return inner

    def of(self, session):
        return Repository(session["workspace"]["path"])

    def git(self, *arguments):
        who = ["-c", "user.name=Tester", "-c", "user.email=tester@example.test"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *who, *arguments], cwd=self.path, env=env, text=True).strip()

    def write(self, name, content):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def script(self, name, text):
        self.write(name, f"#!/bin/sh\n{text}\n")
        (self.path / name).chmod(0o755)
        return self.path / name

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, message="Work"):
        self.git("add", "--all")
        self.git("commit", "-m", message)
        return self

    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def state(self):
        """All that a person could notice."""
        return [
            self.git(*words.split()) for words in ("for-each-ref", "status --short --branch", "diff", "diff --cached")
        ]
