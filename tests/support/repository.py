"""Real git repositories."""

import os
import subprocess
from pathlib import Path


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
