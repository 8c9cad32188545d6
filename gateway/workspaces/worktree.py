"""One session's worktree: making it, looking at it, and removing it without losing work."""

import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from pathlib import Path
from secrets import token_hex

from msgspec.structs import replace

from gateway.config.schema import Project
from gateway.model.attachments import FOLDER
from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import WorkspaceRecord
from gateway.workspaces.git import Git, shown

# Git trips over another worktree's half-written records, so those are read and written in turn.
_records_locks = defaultdict[str, threading.Lock](threading.Lock)
# Ignored files that are surely nobody's work.
_CACHE = re.compile(r"(^|/)(__pycache__|node_modules|\.venv|\.\w+_cache)/|\.pyc$|(^|/)\.DS_Store$")


class Worktree:
    def __init__(self, git: Git, record: WorkspaceRecord) -> None:
        assert record.git_dir
        self.record = record
        self.path = Path(record.path)
        self.branch_ref, self.base_ref = f"refs/heads/{record.branch}", f"refs/heads/{record.base}"
        self.records_lock = _records_locks[record.git_dir]
        self._own_dir = Path(record.git_dir, "worktrees", self.path.name)
        self.repository = git.at("--git-dir", record.git_dir)
        # Named outright, because the folder's `.git` file is the agent's to change.
        self.git = git.at("-C", self.path, "--git-dir", self._own_dir, "--work-tree", self.path)

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and self._own_dir.is_dir()

    def base_commit(self) -> str:
        if commit := self.repository.commit_of(self.base_ref):
            return commit
        if not self.repository("for-each-ref", "--count=1"):
            raise Refusal(Code.PROJECT_INVALID, "the project's repository is empty; give it a first commit")
        raise Refusal(Code.PROJECT_INVALID, f"the project has no base branch {self.record.base!r}; correct its `base`")

    def head(self) -> str:
        return self.git("rev-parse", "--verify", "HEAD")

    def tips(self) -> list[str]:
        """Every commit that only this session may hold; an agent can leave its branch."""
        own = self.repository.at("--git-dir", self._own_dir).commit_of("HEAD") if self._own_dir.is_dir() else None
        return list(dict.fromkeys(filter(None, (own, self.repository.commit_of(self.branch_ref)))))

    def dirty_files(self) -> list[str]:
        options = ("--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")  # see `_seal_inner`
        entries = self.git.fields("status", "--porcelain", "-z", *options)
        return shown(sorted({entry[3:] for entry in entries}))

    def snapshot(self) -> str:
        """The tree of the files as they are now. The agent's own index is left alone."""
        with tempfile.TemporaryDirectory() as folder:
            git = self.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
            if (index := self._own_dir / "index").exists():
                shutil.copy2(index, f"{folder}/index")  # keeps the mtime, by which git finds changed files
            else:
                git("read-tree", "HEAD")
            git.run("update-index", "-q", "--really-refresh")  # or it would trust "assume unchanged"
            _seal_inner(git)
            git("add", "--all", "--sparse")
            return git("write-tree")

    def inner_repositories(self, tree: str) -> dict[str, str]:
        """The folders in use for which a tree holds only a commit's id, with that id."""
        entries = [entry.split(None, 3) for entry in self.git.fields("ls-tree", "-rdz", tree) if entry[:6] == "160000"]
        return {path: commit for _, _, commit, path in entries if any((self.path / path).glob("*"))}

    def merging_in(self) -> list[str]:
        """The other parents of a merge that the agent has resolved and not committed."""
        note = self._own_dir / "MERGE_HEAD"
        return re.findall(r"(?m)^[0-9a-f]{40,64}$", note.read_text(errors="replace")) if note.is_file() else []

    def refuse_if_midway(self) -> None:
        if conflicted := sorted({entry.partition("\t")[2] for entry in self.git.fields("ls-files", "-uz")}):
            raise Refusal(Code.DIRTY_WORKTREE, "the agent has left conflicts unresolved", shown(conflicted))
        if any((self._own_dir / name).exists() for name in ("rebase-merge", "rebase-apply", "sequencer")):
            raise Refusal(Code.DIRTY_WORKTREE, "the agent has left a rebase or cherry-pick unfinished")
        if self._lacking(self.head(), self.base_commit()):
            detail = f"the agent has left {self.record.branch}, whose commits would be left out; have it switch back"
            raise Refusal(Code.UNMERGED_COMMITS, detail)

    def create(self, parent: "Worktree | None" = None) -> "Worktree":
        """Check out a new branch: from the base, or from `parent` with its uncommitted files."""
        start, tree = (parent.head(), parent.snapshot()) if parent else (self.base_commit(), None)
        try:
            with self.records_lock:
                self.repository("worktree", "add", "--quiet", "--no-checkout", "--detach", "--", str(self.path), start)
            self.git("read-tree", "-u", "--reset", tree or start)
            if tree:
                self.git("reset", "--quiet")
            with self.records_lock:  # last, so that a failure or a crash leaves no branch without a worktree
                self.git("switch", "--quiet", "--create", branch := self._free_branch())
        except Refusal:
            self.remove(with_branch=False)
            raise
        return Worktree(self.git, replace(self.record, branch=branch))

    def rebuild(self) -> bool:
        """Bring back a deleted folder; False if there was no need."""
        if self.exists:
            return False
        if self.path.exists():
            raise Refusal(
                Code.WORKSPACE_MISSING, f"{self.path} is no longer a worktree; try `git worktree repair` there"
            )
        if self._own_dir.is_dir():  # which still knows its HEAD and what was staged
            (half_made := self.path.with_suffix(".rebuilding")).mkdir(0o700, parents=True, exist_ok=True)
            (half_made / ".git").write_text(f"gitdir: {self._own_dir}\n")
            self.git.at("-C", half_made)("checkout-index", "--all", "--force", "--index")
            half_made.rename(self.path)
        elif self.repository.commit_of(self.branch_ref):
            with self.records_lock:
                self.repository("worktree", "add", "--quiet", "--", str(self.path), str(self.record.branch))
        else:
            raise Refusal(Code.WORKSPACE_MISSING, f"{self.path} and its branch {self.record.branch} are both gone")
        return True

    def refuse_if_unmerged(self) -> None:
        if self.exists and (files := self.dirty_files()):
            raise Refusal(Code.DIRTY_WORKTREE, "there are uncommitted files; merge them, or force the close", files)
        if self._lacking(self.repository.commit_of(self.base_ref)):
            detail = f"{self.record.branch} has commits that {self.record.base} lacks; merge them, or force the close"
            raise Refusal(Code.UNMERGED_COMMITS, detail)

    def dispose(self, merged_tree: str | None = None) -> tuple[str | None, str | None]:
        """Remove the worktree and its branch. Returns the ref, and the folder, that keep what the base lacks."""
        tips, ref = self.tips(), f"refs/ldp-gateway/recovery/{self.path.name}"
        unmerged = self._lacking(self.repository.commit_of(self.base_ref))
        tree, keep_folder = self._last_snapshot()
        if tree and tips and tree not in (merged_tree, self.repository("rev-parse", f"{tips[0]}^{{tree}}")):
            unmerged = [self.repository.make_commit(tree, tips, f"Uncommitted work of {self.record.branch}")]
        elif len(unmerged) > 1:
            unmerged = [self.repository.make_commit(f"{tips[0]}^{{tree}}", tips, f"Work of {self.record.branch}")]
        if unmerged:
            self.repository("update-ref", ref, unmerged[0])
        kept_folder = self.path.with_suffix(".kept")
        if keep_folder:
            self.path.rename(kept_folder)
            if (kept_folder / ".git").is_file():
                (kept_folder / ".git").unlink()
        if kept_folder.exists() and (modules := self._own_dir / "modules").exists():
            shutil.move(modules, kept_folder / ".git-modules")  # its submodules' own commits
        self.remove()
        # Looked up rather than remembered, as a try before a crash may have made them.
        return ref if self.repository.commit_of(ref) else None, str(kept_folder) if kept_folder.exists() else None

    def remove(self, with_branch: bool = True) -> None:
        # Renamed first, so that a crash cannot leave half a worktree, which would look like deletions to merge.
        trash = self.path.with_suffix(".trash")
        if self.path.exists():
            self.path.rename(trash)
        with self.records_lock:
            shutil.rmtree(self._own_dir, ignore_errors=True)
            if with_branch:  # unless it is in use
                self.repository.run("branch", "--delete", "--force", "--", str(self.record.branch))
        shutil.rmtree(trash, ignore_errors=True)

    def _lacking(self, *holders: str | None) -> list[str]:
        return [tip for tip in self.tips() if not any(one and self.repository.contains(one, tip) for one in holders)]

    def _free_branch(self) -> str:
        wanted = str(self.record.branch)
        taken = self.repository("for-each-ref", "--format=%(refname)", f"refs/heads/{wanted.partition('/')[0]}").split()
        if any(self.branch_ref.startswith(f"{ref}/") for ref in taken):  # a branch has the name of our folder
            return f"{wanted.replace('/', '-')}-{token_hex(3)}"
        return (
            f"{wanted}-{token_hex(3)}" if any(f"{ref}/".startswith(f"{self.branch_ref}/") for ref in taken) else wanted
        )

    def _ignored_work(self) -> list[str]:
        ignored = self.git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return [name for name in ignored if not (_CACHE.search(name) or name.startswith(f"{FOLDER}/"))]

    def _last_snapshot(self) -> tuple[str | None, bool]:
        """The files as a tree, and whether the folder holds anything that the tree does not."""
        try:
            if self.exists:
                return (tree := self.snapshot()), bool(self.inner_repositories(tree) or self._ignored_work())
        except Refusal:
            pass
        return None, self.path.exists()


def _seal_inner(git: Git) -> None:
    """Note where each inner repository stands, and keep git out of it: its config can name programs to run."""
    for options in (("--remove", "--ignore-skip-worktree-entries"), ("--assume-unchanged",)):
        entries = git.fields("ls-files", "--stage", "-z")
        if not (paths := {entry.partition("\t")[2] for entry in entries if entry.startswith("160000")}):
            return
        git("update-index", "--add", *options, "-z", "--stdin", stdin=os.fsencode("\0".join(paths) + "\0"))


def git_dir_of(git: Git, project: Project) -> str:
    # The ceiling keeps a plain folder inside some repository from being taken for that repository.
    inside = git.at("-C", project.path).with_env(GIT_CEILING_DIRECTORIES=os.path.dirname(project.path.resolve()))
    found = inside.run("rev-parse", "--path-format=absolute", "--git-common-dir")
    if found.status:
        cause = found.said if "dubious" in found.said else "correct its `path`"
        raise Refusal(Code.PROJECT_INVALID, f"the path of project {project.name} is not a git repository; {cause}")
    return os.fsdecode(found.output).removesuffix("\n")
