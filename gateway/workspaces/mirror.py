"""The repository that a confined agent has in place of the project's, and keeping the two in step.

It holds the history of the session and its base, and the agent may do with it as it likes. Only three things come
back: where its HEAD is, with the commits behind that; what it has staged; and what it is merging. They are read by a
git that is confined too, and taken as data.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from gateway.confinement.box import Box
from gateway.confinement.guards import SETTINGS
from gateway.fairness import threads
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import WorkspaceRecord
from gateway.processes.environment import redacted
from gateway.processes.sandbox.logins import read_file, write_file
from gateway.workspaces.files import open_inside
from gateway.workspaces.git import GITLINK, Git, failed, listing
from gateway.workspaces.repository import HEADS

log = structlog.get_logger()

_locks = defaultdict[Path, threading.Lock](threading.Lock)
# Of the project's settings. Not those that hold credentials or say where things are.
_COPIED = re.compile(
    r"(user\.(name|email)|extensions\.objectformat|remote\..*\.url|(filter|diff|merge|index|submodule)\..*"
    r"|core\.(?!bare$|worktree$|fsmonitor$|repositoryformatversion$|sshcommand$|askpass$).*)"
)
_OWN = [("core.repositoryformatversion", "1"), ("commit.gpgsign", "false"), ("tag.gpgsign", "false"), ("gc.auto", "0")]
_OF_A_MERGE = ("MERGE_HEAD", "MERGE_MSG")
_MOST_PACKS = _MOST_STRAYS = 50
_LARGE_BYTES = 5 * 2**30
_MoveHead = Callable[[str, bool], None]  # to a commit, with the branch or without


class _State(NamedTuple):
    head: str
    entries: frozenset[str]  # of the index
    merge: tuple[bytes | None, ...]

    @property
    def digest(self) -> list[str]:
        return [self.head, hashlib.sha256(listing(sorted(self.entries)) + repr(self.merge).encode()).hexdigest()]


class Mirror:
    def __init__(self, record: WorkspaceRecord, own_dir: Path, git: Git) -> None:
        """`git` is the project's, for this worktree's records."""
        self._box = box = Box.of(record)
        self._record = record
        self._git_dir, self._own_dir, self._git = own_dir.parents[1], own_dir, git
        self._history = box.history_of(self._git_dir)
        self._agreed = box.path / "agreed.json"  # how both stood when they were last in step

    def ensure(self, inner: Callable[[], Git]) -> None:
        """Have it exist, and know where the base is now."""
        with _locks[self._box.path]:
            base = self._git.commit_of(HEADS + self._record.base) if self._record.base else None
            if not (self._agreed.exists() and (self._box.git_dir / "HEAD").exists()):
                return self._create(base)
            if not self._history.is_dir():
                self._extend_history()
            if base and base != (agreed := self._read_agreed())["base"]:
                with suppress(Refusal):  # the agent has broken it
                    _send(self._git, git := inner(), [base], [self._extend_history()])
                    git("update-ref", f"{HEADS}{self._record.base}", base)
                self._write_agreed(agreed | {"base": base})
        return None

    def sync(self, inner: Callable[[], Git], outer: Callable[[], Git], move_head: _MoveHead) -> Refusal | None:
        """If both have changed, the project's side wins once its HEAD has moved. No file is touched either way.

        What fails is returned, and tried again. The agent's files count meanwhile, as work that is not committed.
        """
        with _locks[self._box.path]:
            if not self._agreed.exists() or (agreed := self._read_agreed())["stamp"] == (stamp := self._stamp()):
                return None
            ours = _state_of(self._git, self._own_dir)
            self._seal(ours)
            if not (self._box.git_dir / "HEAD").exists():  # the agent has wrecked it, and gets a new one
                return None
            try:
                theirs = _state_of(git := inner(), self._box.git_dir)
                head, index = agreed["digest"]
                if theirs.digest != [head, index] and ours.head in (head, *agreed.pop("taking", ())):
                    self._take(git, outer(), theirs, ours, move_head, agreed)
                    agreed["digest"] = theirs.digest
                elif ours.digest != [head, index]:
                    _carry(self._git, git, ours, theirs, [head, self._extend_history()])
                    git("update-ref", "-m", "ldp-gateway", "HEAD", ours.head)
                    _copy_merge(self._own_dir, self._box.git_dir)
                    agreed["digest"] = ours.digest
            except Refusal as refusal:
                log.warning("mirror_out_of_step", workspace=self._record.path, problem=refusal.detail)
                return refusal
            self._write_agreed(agreed | {"stamp": self._stamp(inner_as=stamp)})
        return None

    def take_strays(self, inner: Git, outer: Git) -> list[str]:
        """The commits of its branches and stashes."""
        with _locks[self._box.path]:
            found = inner("for-each-ref", f"--count={_MOST_STRAYS}", "--format=%(objectname)", "refs/heads").split()
            found += (inner.ask("rev-list", "--walk-reflogs", f"-{_MOST_STRAYS}", "refs/stash") or "").split()
            _send(inner, outer, found, [self._read_agreed()["digest"][0], self._extend_history()])
            return [one for one in dict.fromkeys(found) if self._git.commit_of(one) == one]

    def _seal(self, state: _State) -> None:
        """The user's own `git status` would go into a repository that the agent has made, and obey its config."""
        inside = (_path_of(entry) for entry in state.entries if entry.startswith(GITLINK))
        if made := [path for path in inside if not (self._own_dir / "modules" / path / "HEAD").is_file()]:
            git = self._git.at("--git-dir", self._own_dir, "--work-tree", self._box.path / "tmp")
            git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=listing(made))

    def _take(
        self, inner: Git, outer: Git, theirs: _State, ours: _State, move_head: _MoveHead, agreed: dict[str, Any]
    ) -> None:
        """The session's branch follows the agent's, and also another branch or a detached HEAD that builds on it."""
        tip = inner.commit_of(f"{HEADS}{self._record.branch}") or theirs.head
        _send(inner, outer, [tip], [ours.head])
        _carry(inner, outer, theirs, ours, [ours.head, tip])
        self._seal(theirs)
        self._take_large_files()
        follows = outer.contains(theirs.head, tip)
        self._write_agreed(agreed | {"taking": [ours.head, tip, theirs.head]})  # or a crash makes it look the user's
        move_head(theirs.head if follows else tip, True)
        if not follows:
            move_head(theirs.head, False)
        _copy_merge(self._box.git_dir, self._own_dir)

    def _take_large_files(self) -> None:
        """Git LFS keeps them beside the objects, each under its digest."""
        for path in self._box.git_dir.glob("lfs/objects/??/??/*"):
            threads.checkpoint()
            target = self._git_dir / (name := path.relative_to(self._box.git_dir))
            if re.fullmatch("[0-9a-f]{64}", path.name) and not target.exists():
                with open_inside(str(self._box.git_dir), str(name)) as source:
                    with (draft := self._box.path / "large-file").open("w+b") as copy:
                        while copy.tell() <= _LARGE_BYTES and copy.write(source.read(2**20)):
                            threads.checkpoint()
                        copy.seek(0)
                        is_whole = hashlib.file_digest(copy, "sha256").hexdigest() == path.name
                    if not is_whole:
                        draft.unlink()
                        raise Refusal(Code.WORKSPACE_FAILED, f"its large file {path.name} is damaged, or over 5 GiB")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(draft, target)

    def _create(self, base: str | None) -> None:
        """It is made aside, so no agent can have touched what is written to here."""
        git, draft, record = self._git, self._box.path / "git.new", self._record
        shutil.rmtree(draft, ignore_errors=True)
        for folder in ("objects/pack", "objects/info", "refs/heads", "info"):
            (draft / folder).mkdir(parents=True)
        state, shared = _state_of(git, self._own_dir), self._extend_history()
        tags = git("for-each-ref", f"--merged={base or state.head}", "--format=%(objectname) %(refname)", "refs/tags")
        refs = {name: id for id, name in map(str.split, tags.splitlines())} | {f"{HEADS}{record.branch}": state.head}
        refs |= {f"{HEADS}{record.base}": base} if base else {}
        staged = [
            ids.split()[3]
            for ids in git.fields("diff-index", "--cached", "-z", "--no-renames", "HEAD")[::2]
            if GITLINK not in ids[:15]
        ]
        unmerged = [entry for entry in state.entries if entry.split(None, 3)[2] != "0"]
        wanted = [*refs.values(), *_merging(state), *_blobs_in(unmerged), *(id for id in staged if int(id, 16))]
        _pack(git, draft / "objects", wanted, [shared])
        (draft / "objects/info/alternates").write_bytes(os.fsencode(self._history) + b"\n")
        (draft / "packed-refs").write_bytes(os.fsencode("".join(f"{id} {name}\n" for name, id in refs.items())))
        (draft / "HEAD").write_bytes(os.fsencode(f"ref: {HEADS}{record.branch}\n"))
        (draft / "config").write_bytes(os.fsencode(_config_from(git)))
        for source, patterns in (
            (self._git_dir, ("shallow", "info/exclude", "info/attributes", "hooks/*")),
            (self._own_dir, ("index", "sharedindex.*", "info/sparse-checkout", *_OF_A_MERGE)),
        ):
            for path in (path for pattern in patterns for path in source.glob(pattern)):
                if path.is_file() and path.suffix != ".sample":
                    (copy := draft / path.relative_to(source)).parent.mkdir(exist_ok=True)
                    shutil.copy2(path, copy)
        with (draft / "info/exclude").open("a") as ignored:  # or `git clean` would fail on the placeholders
            ignored.write("".join(f"\n/{name}" for name in SETTINGS) + "\n")
        self._box.git_dir.mkdir(exist_ok=True)  # which stays, as a running agent has it mounted
        with tempfile.TemporaryDirectory(dir=self._box.path, ignore_cleanup_errors=True) as trash:
            for old in self._box.git_dir.iterdir():
                if old.name not in ("modules", "git-crypt"):  # mounts too
                    old.rename(Path(trash, old.name))
        for new in sorted(draft.iterdir(), key=lambda path: path.name == "HEAD"):
            new.rename(self._box.git_dir / new.name)
        draft.rmdir()
        self._write_agreed({"digest": state.digest, "base": base, "stamp": self._stamp()})

    def _extend_history(self) -> str | None:
        """Bring it as far as the main checkout's HEAD, which is no session's work. Returns that commit."""
        with _locks[self._history]:
            (self._history / "pack").mkdir(0o700, parents=True, exist_ok=True)
            known = note.read_text().split() if (note := self._history / "tips").exists() else []
            if (tip := self._git.at("--git-dir", self._git_dir).commit_of("HEAD")) and tip not in known:
                _pack(self._git, self._history, [tip], _present(self._git, known))
                write_file(str(note), " ".join([*known[-20:], tip]).encode())
                if len(packs := [*self._history.glob("pack/*.pack")]) > _MOST_PACKS:
                    names = "".join(f"{one.name}\n" for one in packs).encode()
                    whole = self._git.with_env(GIT_OBJECT_DIRECTORY=str(self._history))
                    kept = whole("pack-objects", "-q", "--stdin-packs", f"{self._history}/pack/pack", stdin=names)
                    for path in (
                        path for one in packs if kept not in one.name for path in one.parent.glob(f"{one.stem}.*")
                    ):
                        path.unlink()
            return tip

    def _stamp(self, inner_as: list[str] | None = None) -> list[str]:
        """Differs once either side may have changed. `inner_as` is an earlier one, whose inner half is kept."""
        branch, names = f"{HEADS}{self._record.branch}", ("HEAD", "index", "logs/HEAD", *_OF_A_MERGE)
        inner = [self._box.git_dir / name for name in (*names, branch)]
        outer = [*(self._own_dir / name for name in names), self._git_dir / branch]
        return [inner_as[0] if inner_as else _stamp_of(inner), _stamp_of(outer)]

    def _read_agreed(self) -> dict[str, Any]:
        with suppress(ValueError):  # a power cut can leave it empty
            return dict(json.loads(self._agreed.read_bytes()))
        return {"digest": [self._git("rev-parse", "HEAD"), ""], "base": None, "stamp": []}

    def _write_agreed(self, agreed: object) -> None:
        write_file(str(self._agreed), json.dumps(agreed).encode())


def _stamp_of(paths: Iterable[Path]) -> str:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append(((status := path.lstat()).st_ino, status.st_ctime_ns, status.st_size))
    return repr(found)


def _state_of(git: Git, records: Path) -> _State:
    merge = tuple(read_file(str(records / name)) for name in _OF_A_MERGE)
    return _State(git("rev-parse", "--verify", "HEAD^{commit}"), frozenset(git.fields("ls-files", "-sz")), merge)


def _carry(source: Git, target: Git, new: _State, old: _State, known: list[str | None]) -> None:
    """Give the target the objects and the index. Git checks each entry as it takes it."""
    paths = {_path_of(entry) for entry in new.entries ^ old.entries}
    changed = sorted(entry for entry in new.entries if _path_of(entry) in paths)
    _send(source, target, [new.head, *_merging(new), *_blobs_in(changed)], known)
    removals = [f"0 {'0' * len(new.head)}\t{path}" for path in paths]
    if paths:
        target("update-index", "-z", "--index-info", stdin=listing([*removals, *changed]))


def _send(source: Git, target: Git, wanted: list[str], known: list[str | None]) -> None:
    if not (lacking := set(wanted) - set(_present(target, wanted))):
        return
    with tempfile.TemporaryFile() as pack:
        asked = _revisions(lacking, _present(source, known))
        if (made := source.run(*_PACK, "--stdout", stdin=asked, into=pack)).status:
            raise failed("pack-objects", made)
        target("unpack-objects", "-q", "--strict", stdin=pack)


_PACK = ("pack-objects", "-q", "--revs", "--missing=allow-promisor", "--delta-base-offset")


def _pack(git: Git, objects: Path, wanted: Iterable[str], known: Iterable[str | None]) -> None:
    """Into a folder of ours. Git makes the pack there, as it may be on another disk than the project."""
    sources = git("rev-parse", "--path-format=absolute", "--git-path", "objects")
    beside = git.with_env(
        GIT_OBJECT_DIRECTORY=str(objects), GIT_ALTERNATE_OBJECT_DIRECTORIES=json.dumps(sources, ensure_ascii=False)
    )
    beside(*_PACK, "--non-empty", f"{objects}/pack/pack", stdin=_revisions(wanted, known))


def _revisions(wanted: Iterable[str], known: Iterable[str | None]) -> bytes:
    return "".join([*(f"{id}\n" for id in wanted), *(f"^{id}\n" for id in known if id)]).encode()


def _present(git: Git, ids: Iterable[str | None]) -> list[str]:
    asked = "".join(f"{id}\n" for id in ids if id).encode()
    found = git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines() if asked else []
    return [id for id in found if " " not in id]


def _merging(state: _State) -> list[str]:
    return re.findall(r"(?m)^[0-9a-f]{40,64}$", (state.merge[0] or b"").decode("latin-1"))


def _blobs_in(entries: Iterable[str]) -> list[str]:
    return [entry.split(None, 2)[1] for entry in entries if not entry.startswith(GITLINK)]


def _path_of(entry: str) -> str:
    return entry.partition("\t")[2]


def _copy_merge(source: Path, target: Path) -> None:
    """With their times, by which a conflict counts as touched or not."""
    for name in _OF_A_MERGE:
        with suppress(OSError):
            if (content := read_file(str(source / name))) is None:
                (target / name).unlink()
            else:
                write_file(str(target / name), content)
                os.utime(target / name, ns=((source / name).lstat().st_mtime_ns,) * 2, follow_symlinks=False)


def _config_from(git: Git) -> str:
    given = (entry.partition("\n") for entry in git.fields("config", "--list", "-z"))
    copied = [
        (key, redacted(value, ()) if has_value else "true") for key, has_value, value in given if _COPIED.fullmatch(key)
    ]
    lines = []
    for key, value in (*copied, *_OWN):
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        lines.append(f"[{section}{f' {_quoted(subsection)}' * bool(has_subsection)}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
