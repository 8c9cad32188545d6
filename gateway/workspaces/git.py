"""Running the `git` program."""

import math
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.confinement.sandboxes import Sandboxes
from gateway.fairness import threads
from gateway.model import disk
from gateway.model.codes import Code, Refusal
from gateway.processes.environment import redacted, secrets_in
from gateway.processes.sandbox.confine import NAMESPACE_FIX
from gateway.workspaces import variables

_FIXED = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.quotePath=false", "maintenance.auto=false"),
    *("core.safecrlf=false", "core.splitIndex=false", "core.ignoreStat=false", "submodule.recurse=false"),
)
GITLINK = "160000"  # the mode of an inner repository, of which a tree holds only a commit's id
_OUTPUT_BYTES = 256 * 2**20
_STDERR_CHARS = 2000
_SLICE_SECS = 0.25


class Result(Struct, frozen=True):
    status: int
    output: bytes
    said: str
    cut: bool


class Change(Struct, frozen=True):
    """One path that differs between two trees. A side that lacks it has the mode 000000."""

    path: str
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str


class Git(Struct, frozen=True):
    timeout_secs: float
    lease: int | None  # a descriptor that git holds open, so that a restarted gateway can wait for it
    sandboxes: Sandboxes | None = None
    before: tuple[str, ...] = ()  # the command that confines it
    where: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # to take out of what it says

    def at(self, *where: str | Path) -> "Git":
        return replace(self, where=tuple(map(str, where)))

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})

    def with_setting(self, key: str, value: str) -> "Git":
        """Not by -c, which would split a key that holds a name with `=`."""
        variable = f"LDP_GIT_SETTING_{len(self.settings)}"
        return replace(self.with_env(**{variable: value}), settings=(*self.settings, f"--config-env={key}={variable}"))

    def with_secrets(self, env: Mapping[str, str]) -> "Git":
        return replace(self.with_env(**env), secrets=tuple(secrets_in(env)))

    def __call__(self, *arguments: str, stdin: bytes | IO[bytes] = b"") -> str:
        """Its output less the last newline, or a refusal with what it said."""
        result = self.run(*arguments, stdin=stdin)
        if result.status or result.cut:
            raise failed(arguments[0], result)
        return os.fsdecode(result.output).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """As a call, but None if git says no."""
        result = self.run(*arguments)
        return None if result.status else os.fsdecode(result.output).removesuffix("\n")

    def fields(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given -z."""
        return [item for item in self(*arguments, stdin=stdin).split("\0") if item]

    def changes(self, one: str, other: str) -> list[Change]:
        found = self.fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", one, other)
        return [Change(path, *ids[1:].split()[:4]) for ids, path in zip(found[::2], found[1::2], strict=True)]

    def differing(self, one: str, other: str) -> list[str]:
        return [change.path for change in self.changes(one, other)]

    def ignored_among(self, paths: Iterable[str]) -> list[str]:
        literal = listing(f"./{path}" for path in paths)  # it takes no other way to say that they are no patterns
        result = self.with_env(GIT_LITERAL_PATHSPECS="0").run(
            "check-ignore", "-z", "--stdin", "--no-index", stdin=literal
        )
        if result.status not in (0, 1):
            raise failed("check-ignore", result)
        return [name.removeprefix("./") for name in os.fsdecode(result.output).split("\0") if name]

    def commit_of(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def contains(self, commit: str, ancestor: str) -> bool:
        if (result := self.run("merge-base", "--is-ancestor", ancestor, commit)).status not in (0, 1):
            raise failed("merge-base", result)
        return result.status == 0

    def make_commit(self, tree: str, parents: list[str], message: str) -> str:
        """By the host's identity, or by the gateway where there is none."""
        git = self
        if self.run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT").status:
            name, email = "ldp-gateway", "ldp-gateway@localhost"
            git = self.with_env(
                GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_COMMITTER_NAME=name, GIT_COMMITTER_EMAIL=email
            )
        options = [word for parent in parents for word in ("-p", parent)]
        return git("commit-tree", *options, tree, stdin=message.rstrip("\n").encode() + b"\n")

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        into: IO[bytes] | None = None,
        most_bytes: int = _OUTPUT_BYTES,
    ) -> Result:
        """With `into`, its output goes to that file."""
        threads.checkpoint()
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        env = variables.of_user() | _FIXED | dict(self.env)
        try:
            with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stderr:
                if isinstance(stdin, bytes):
                    given.write(stdin)
                    stdin = given
                stdin.seek(0)
                # In a session of its own, so that a signal to the gateway's group cannot stop it halfway.
                with subprocess.Popen(
                    [*self.before, "git", *settings, *self.settings, *self.where, *arguments],
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env=env,
                    cwd="/",
                    pass_fds=() if self.lease is None else (self.lease,),
                    start_new_session=True,
                ) as process:
                    output = self._collect(process, into, most_bytes)
                stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 4 * _STDERR_CHARS))
                said = redacted(stderr.read().decode(errors="replace"), self.secrets).strip()[-_STDERR_CHARS:]
        except OSError as error:
            raise Refusal(Code.WORKSPACE_FAILED, f"git cannot be run: {error}") from None
        result = Result(process.returncode, output[:most_bytes], said, len(output) > most_bytes)
        if self.before and result.status == 1 and said.startswith("bwrap: "):  # which is no answer of git's either
            raise Refusal(Code.SANDBOX_UNAVAILABLE, f"this session's files need a sandbox ({said}); {NAMESPACE_FIX}")
        if result.status < 0 and not result.cut:  # which must not be taken for git's answer "there is none"
            raise failed(arguments[0], result)
        return result

    def _collect(self, process: subprocess.Popen[bytes], into: IO[bytes] | None, most_bytes: int) -> bytes:
        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # on which git removes its lock files

        def keep_time() -> None:
            """In slices, so that a pause of the gateway counts as only one."""
            slices = math.ceil(self.timeout_secs / _SLICE_SECS)
            if not any(ended.wait(self.timeout_secs / slices) for _ in range(slices)):
                stop()

        assert process.stdout
        ended = threading.Event()
        threading.Thread(target=keep_time).start()
        try:
            with threads.interruptible(stop):
                if into:
                    shutil.copyfileobj(process.stdout, into)
                if len(output := process.stdout.read(most_bytes + 1)) > most_bytes:
                    stop()
                process.wait()
            return output
        finally:
            ended.set()


def failed(command: str, result: Result) -> Refusal:
    cause = "it wrote too much" if result.cut else "it ran out of time (limits.git_secs)" if result.status < 0 else None
    detail = f"git {command} failed: {cause or result.said}"
    return Refusal(Code.WORKSPACE_FAILED, detail, retry_after=disk.retry_after_for(result.said))


def listing(items: Iterable[str]) -> bytes:
    """For the input of a command that is given -z."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def shown(paths: list[str]) -> list[str]:
    """File names as text, even those that are not UTF-8."""
    return [os.fsencode(path).decode(errors="backslashreplace") for path in paths]
