"""One session's worktree: making it, looking at it, and removing it."""

import os
import re
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from secrets import token_hex

from msgspec.structs import replace

from gateway.confinement.box import Box
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Snapshot, WorkspaceRecord
from gateway.workspaces import confined_git, notes
from gateway.workspaces.files import remove_tree
from gateway.workspaces.git import GITLINK, Git, failed, listing, shown
from gateway.workspaces.mirror import Mirror
from gateway.workspaces.repository import HEADS, tip_of

# Git trips over another worktree's half-written records, so those are read and written in turn.
_records_locks = defaultdict[str, threading.Lock](threading.Lock)
_REFRESH = ("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", "--force-write-index")
_ASSUMED = re.compile(rb"\0[a-z] [^\t]*\t([^\0]*)")
_INNER = re.compile(rb" 160000 [0-9a-f]+ \d\t([^\0]*)")


class Worktree:
    def __init__(self, git: Git, record: WorkspaceRecord) -> None:
        assert record.git_dir
        self.record = record
        self.path = Path(record.path)
        self.branch_ref, self.base_ref = f"{HEADS}{record.branch}", f"{HEADS}{record.base or ''}"
        self.records_lock = _records_locks[record.git_dir]
        self.git_dir = Path(record.git_dir)
        self.own_dir = self.git_dir / "worktrees" / self.path.name
        self.repository = git.at("--git-dir", record.git_dir)
        self.box = Box.of(record)
        self._unconfined = git.at()
        self._mirror: Mirror | None = Mirror(record, self.own_dir, git.at("--git-dir", self.own_dir))

    @cached_property
    def is_confined(self) -> bool:
        return self.box.delegate is not None

    @property
    def git(self) -> Git:
        """For its files. It knows of all that a confined agent has committed so far."""
        self.sync()
        return self._git

    @cached_property
    def _git(self) -> Git:
        # Named outright, because the folder's `.git` file is the agent's to change.
        return self._git_for(self.path).at("-C", self.path, "--git-dir", self.own_dir, "--work-tree", self.path)

    @cached_property
    def _mirrors_git(self) -> Git:
        return confined_git.for_mirror(self._unconfined, self.record)

    def _git_for(self, folder: Path) -> Git:
        git = self._unconfined.at("--git-dir", self.own_dir)
        return confined_git.for_files(git, self.record, folder) if self.is_confined else git

    def git_in_checkout(self, checkout: Path) -> Git:
        """For bringing its files into one of the user's."""
        git = self._unconfined.at("-C", checkout)
        return confined_git.for_files(git, self.record, checkout) if self.is_confined else git

    def git_of_inner(self, path: str) -> Git:
        """For reading a repository inside it."""
        git = self._unconfined.with_env(GIT_ALLOW_PROTOCOL="none")  # or a missing commit is fetched, by any program
        git = confined_git.for_inner(git, self.record, self.own_dir) if self.is_confined else git
        return git.at("--git-dir", self.path / path / ".git")

    def confine(self, delegate: str) -> None:
        """From now on. It gets a mirror, in which that delegate's agent can commit."""
        self.box.give_to(delegate)
        assert self._mirror
        self._mirror.ensure(lambda: self._mirrors_git)

    def sync(self) -> Refusal | None:
        """Returns what has kept a confined agent's commits from being taken over."""
        if self._mirror and self.is_confined and self.exists:
            return self._mirror.sync(lambda: self._mirrors_git, lambda: self._git, self._follow_mirror)
        return None

    def refuse_if_out_of_step(self) -> None:
        if refusal := self.sync():
            advice = "mend that or have the agent do so, or force the close"
            raise Refusal(refusal.code, f"the sandbox's commits could not be taken over ({refusal.detail}); {advice}")

    def strays(self) -> list[str]:
        """A confined agent's other branches and its stashes, which the project's repository has from now on."""
        if self._mirror and self.is_confined and self.exists:
            with suppress(Refusal):
                return self._mirror.take_strays(self._mirrors_git, self._git)
        return []

    def _follow_mirror(self, commit: str, with_branch: bool) -> None:
        git, why = self.repository.at("--git-dir", self.own_dir), ("-m", "ldp-gateway: as in the sandbox")
        git("update-ref", *why, "--no-deref", self.branch_ref if with_branch else "HEAD", commit)
        if with_branch:
            git("symbolic-ref", "HEAD", self.branch_ref)

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A folder that its git can write."""
        return tempfile.TemporaryDirectory(dir=self.box.path / "tmp" if self.is_confined else None)

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and self.own_dir.is_dir()

    @contextmanager
    def looking(self) -> Iterator["Worktree"]:
        """The same worktree, but the objects that git writes are thrown away afterwards."""
        with self._scratch() as folder:
            Path(folder, "info").mkdir()
            Path(folder, "info/alternates").write_bytes(os.fsencode(self.git_dir / "objects"))
            looked_at = copy(self)
            looked_at._git = self.git.with_env(GIT_OBJECT_DIRECTORY=folder).with_setting("lfs.storage", f"{folder}/lfs")
            looked_at.repository = self.repository.with_env(GIT_OBJECT_DIRECTORY=folder)
            looked_at._mirror = None  # which would take the agent's commits there too
            yield looked_at

    def base_commit(self) -> str:
        if self.record.base is None:
            raise Refusal(Code.PROJECT_INVALID, "the project had no branch for this session to follow; push it instead")
        return tip_of(self.repository, self.record.base)

    def head(self) -> str:
        return self.git("rev-parse", "--verify", "HEAD")

    def current_branch(self) -> str | None:
        """An agent can rename its branch, or leave it."""
        return (self.git.ask("symbolic-ref", "--quiet", "HEAD") or "").removeprefix(HEADS) or None

    def tips(self) -> list[str]:
        """Every commit that only this session may hold."""
        self.sync()
        own = self.repository.at("--git-dir", self.own_dir).commit_of("HEAD") if self.own_dir.is_dir() else None
        return list(dict.fromkeys(filter(None, (own, self.repository.commit_of(self.branch_ref)))))

    def lacking(self, *holders: str | None, among: list[str] | None = None) -> list[str]:
        """The tips that are neither in `holders`, nor in the base or its start, nor pushed; or those `among` others."""
        record, git = self.record, self.repository
        others = (
            git.commit_of(self.base_ref),
            record.start,
            *(one.commit for one in record.pushes if not one.is_in_doubt),
        )
        held = [one for one in (*holders, *others) if one and git.commit_of(one)]
        return [
            tip for tip in (self.tips() if among is None else among) if not any(git.contains(one, tip) for one in held)
        ]

    def status(self) -> tuple[str | None, list[str], bool]:
        """Its branch, its uncommitted files, and whether git has any of those down as a conflict."""
        options = ("--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")  # see `staged`
        about, *entries = self.git.fields("status", "--porcelain", "-z", "--branch", "--no-ahead-behind", *options)
        branch = None if " " in (name := about[3:].partition("...")[0]) else shown([name])[0]
        has_conflicts = any("U" in entry[:2] or entry[:2] in ("AA", "DD") for entry in entries)
        return branch, shown(sorted({entry[3:] for entry in entries})), has_conflicts

    def snapshot(self, also: Sequence[str] = ()) -> Snapshot:
        """`also` are ignored files to take in."""
        with self.staged() as git:
            if also:
                git("update-index", "--add", "--replace", "-z", "--stdin", stdin=listing(also))
            return Snapshot(self.head(), git("write-tree"), self.merging_in(), ignored=listing(also))

    @contextmanager
    def staged(self) -> Iterator[Git]:
        """Git with an index of its own, which has the files as they are now. The agent's index is left alone."""
        with self._scratch() as folder:
            git = self.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
            if (self.own_dir / "index").exists():
                self._copy_index(git)
            else:
                git("read-tree", "HEAD")
            if (listed := git.run("ls-files", "--stage", "-v", "-z")).status or listed.cut:
                raise failed("ls-files", listed)
            if assumed := _ASSUMED.findall(b"\0" + listed.output):  # which git would not look at
                git("update-index", "--no-assume-unchanged", "-z", "--stdin", stdin=b"\0".join(assumed))
            if inner := dict.fromkeys(_INNER.findall(listed.output)):
                _seal(git, b"\0".join(inner))
            if (added := git.run("add", "--all", "--sparse")).status:
                if not (unborn := self.unborn_repositories()):
                    raise failed("add", added)
                others = listing([".", *(f":(exclude,literal){path}" for path in unborn)])
                options = ("--all", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
                git.with_env(GIT_LITERAL_PATHSPECS="0")("add", *options, stdin=others)
            yield git

    def unborn_repositories(self) -> list[str]:
        """Inner ones that have no commit yet. No tree can hold them."""
        inner = (
            name for name in self.git.fields("ls-files", "-z", "--others", "--exclude-standard") if name[-1] == "/"
        )
        return [name[:-1] for name in inner if not self.git_of_inner(name).ask("rev-parse", "--verify", "HEAD")]

    def inner_repositories(self, tree: str) -> list[str]:
        """The folders in use for which a tree holds only a commit's id."""
        entries = [entry.split(None, 3) for entry in self.git.fields("ls-tree", "-rdz", tree) if entry[:6] == GITLINK]
        return [path for *_, path in entries if any((self.path / path).glob("*"))]

    def merging_in(self) -> tuple[str, ...]:
        note = self.own_dir / "MERGE_HEAD"
        return tuple(re.findall(r"(?m)^[0-9a-f]{40,64}$", note.read_text(errors="replace")) if note.is_file() else ())

    def set_merging(self, parents: Sequence[str], has_conflicts: bool = False) -> None:
        """A conflict's file counts as untouched until it is newer than MERGE_MSG."""
        for name in ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
            (self.own_dir / name).unlink(missing_ok=True)
        if parents:
            (self.own_dir / "MERGE_HEAD").write_text("".join(f"{one}\n" for one in parents))
        if parents or has_conflicts:
            title = f"Merge {self.record.base or 'its start'} into {self.record.branch}\n"
            (self.own_dir / "MERGE_MSG").write_text(title)

    def owns(self, branch: str) -> bool:
        """Whether it is the session's, under any name, or one that was made in this worktree."""
        if branch in (self.record.branch, self.record.base):
            return branch == self.record.branch
        log = (self.repository.ask("log", "-g", "--date=unix", "--format=%gd %gs", HEADS + branch, "--") or "").split(
            "\n"
        )
        if any(f"renamed {self.branch_ref} to" in line for line in log):
            return True
        born = re.search(r"@\{(\d+)\} branch: Created from HEAD$", log[-1])
        return born is not None and int(born[1]) > (self.own_dir / "commondir").stat().st_mtime

    def move_head(self, commit: str, why: str) -> None:
        """If the agent has switched to one of the user's branches, that stays where it is."""
        if (head := self.head()) != commit:
            detach = () if (branch := self.current_branch()) and self.owns(branch) else ("--no-deref",)
            self.git("update-ref", "-m", f"ldp-gateway: {why}", *detach, "HEAD", commit, head)

    def create(self, start: Snapshot) -> "Worktree":
        """Check out a new branch. A snapshot's uncommitted files stay so."""
        try:
            with self.records_lock:
                self.repository("worktree", "add", "-q", "--no-checkout", "--detach", "--", str(self.path), start.head)
            self._share_keys()
            self.git("read-tree", "-u", "--reset", start.tree)
            if start.tree != start.head:
                self.git("reset", "--quiet")
            # Last, and in one command, so that a failure or a crash leaves no branch without a worktree.
            with self.records_lock:
                unlogged = self.git.with_setting("core.logAllRefUpdates", "false")  # or `owns` takes it for an agent's
                unlogged("switch", "--quiet", "--no-track", f"--create={(branch := self._free_branch())}")
            if start.unmerged:
                self.git("update-index", "-z", "--index-info", stdin=start.unmerged)
            self.set_merging(start.merging, bool(start.unmerged))
        except Refusal:
            self.remove(with_branch=False)
            raise
        return Worktree(self._unconfined, replace(self.record, branch=branch))

    def rebuild(self) -> bool:
        """Bring back a deleted folder; False if there was no need."""
        if self.exists:
            return False
        if self.path.exists():
            raise Refusal(
                Code.WORKSPACE_MISSING, f"{self.path} is no longer a worktree; try `git worktree repair` there"
            )
        notes.amend(self.path, is_ready=False, made={})
        if not self.own_dir.is_dir():
            if not self.repository.commit_of(self.branch_ref):
                gone = f"{self.path} and its branch {self.record.branch} are both gone"
                raise Refusal(Code.WORKSPACE_MISSING, gone)
            with self.records_lock:
                self.repository("worktree", "add", "-q", "--no-checkout", "--", str(self.path), str(self.record.branch))
            self._git("read-tree", "HEAD")
            shutil.rmtree(self.path)
        # Git still knows its HEAD and what was staged.
        (half_made := self.path.with_suffix(".rebuilding")).mkdir(0o700, parents=True, exist_ok=True)
        (half_made / ".git").write_text(f"gitdir: {self.own_dir}\n")
        self._share_keys()
        self._git_for(half_made).at("-C", half_made)("checkout-index", "--all", "--force", "--index")
        half_made.rename(self.path)
        return True

    def remove(self, with_branch: bool = True) -> str | None:
        """Returns the folder with what could not be removed."""
        # Renamed first, so that a crash cannot leave half a worktree, which would look like deletions to merge.
        trash = self.path.with_suffix(".trash")
        if self.path.exists():
            self.path.rename(trash)
        with self.records_lock:
            shutil.rmtree(self.own_dir, ignore_errors=True)
            if with_branch and self.record.branch:  # unless it is in use
                self.repository.run("branch", "--delete", "--force", "--", self.record.branch)
        for folder in (self.box.path, trash):
            with suppress(OSError):
                remove_tree(folder)
        return str(trash) if trash.exists() else None

    def _copy_index(self, git: Git) -> None:
        """Git rereads each file that is as new as its index, as after a checkout. So a refreshed copy is kept."""
        index, own = self.own_dir / "index", git.env["GIT_INDEX_FILE"]
        status = index.stat()
        refreshed = self.own_dir / f"ldp-gateway-index-{status.st_ino}-{status.st_mtime_ns}"
        with suppress(FileNotFoundError):
            shutil.copy2(refreshed, own)  # with the mtime, by which git finds changed files
            return
        shutil.copy2(index, own)
        if time.time() > status.st_mtime + 1 and git.ask(*_REFRESH) is not None:
            with suppress(OSError):
                for old in self.own_dir.glob("ldp-gateway-index-*"):
                    old.unlink()
                os.rename(shutil.copy2(own, f"{refreshed}-{token_hex(4)}"), refreshed)

    def _share_keys(self) -> None:
        """git-crypt looks for them among a worktree's own records."""
        if (keys := self.git_dir / "git-crypt").is_dir() and not os.path.lexists(self.own_dir / keys.name):
            (self.own_dir / keys.name).symlink_to(keys)

    def _free_branch(self) -> str:
        wanted = str(self.record.branch)
        taken = self.repository("for-each-ref", "--format=%(refname)", HEADS + wanted.partition("/")[0]).split()
        if any(self.branch_ref.startswith(f"{ref}/") for ref in taken):  # a branch has the name of our folder
            return f"{wanted.replace('/', '-')}-{token_hex(3)}"
        return (
            f"{wanted}-{token_hex(3)}" if any(f"{ref}/".startswith(f"{self.branch_ref}/") for ref in taken) else wanted
        )


def _seal(git: Git, paths: bytes) -> None:
    """Note where each inner repository stands, and keep git out of it: its config can name programs to run."""
    git("update-index", "--add", "--remove", "--ignore-skip-worktree-entries", "-z", "--stdin", stdin=paths)
    if inner := dict.fromkeys(_INNER.findall(os.fsencode(git("ls-files", "--stage", "-v", "-z")))):
        git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=b"\0".join(inner))
