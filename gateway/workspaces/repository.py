"""A project's repository: where it is, which branch is its base, and what a session starts from."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gateway.config.schema import Project
from gateway.model.codes import Code, Refusal
from gateway.workspaces import variables
from gateway.workspaces.git import Git

HEADS, REMOTES = "refs/heads/", "refs/remotes/"
_PUBLIC = (HEADS, REMOTES, "refs/tags/")
_OTHERS = (
    "a caller that is no operator may start from a branch, a tag or a commit's id, but not from a session's branch"
)


class Start(NamedTuple):
    commit: str
    base: str | None
    is_tip: bool = True  # of the base
    ref: str | None = None  # if the commit is not of the base's own line
    warning: str | None = None


class _Upstream(NamedTuple):
    remote: str
    theirs: str  # the branch's ref there
    ours: str  # our copy of that


class Repository:
    def __init__(self, git: Git, project: Project) -> None:
        self.project = project
        # The ceiling keeps a plain folder inside some repository from being taken for that repository.
        inside = git.at("-C", project.path).with_env(GIT_CEILING_DIRECTORIES=os.path.dirname(project.path.resolve()))
        self.git = inside.with_setting("safe.bareRepository", "all")
        asked = ("--is-inside-work-tree", "--path-format=absolute", "--git-common-dir", "--git-dir")
        if (found := self.git.run("rev-parse", *asked)).status:
            cause = found.said if "dubious" in found.said else "correct its `path`"
            raise Refusal(Code.PROJECT_INVALID, f"the path of project {project.name} is not a git repository; {cause}")
        has_files, self.git_dir, own_dir = os.fsdecode(found.output).splitlines()
        self.checkout = project.path if has_files == "true" else None
        self.main_checkout = self.checkout if own_dir == self.git_dir else None
        self.online = self.git.with_secrets(variables.of_project(project, for_remote=True))

    @cached_property
    def base(self) -> str | None:
        """None in a clone that has no branch."""
        if self.project.base or self.git.commit_of(f"{HEADS}main"):
            return self.project.base or "main"
        remote, current = self.remote_of(None), self.git.ask("symbolic-ref", "--quiet", "HEAD")
        theirs = self.git.ask("symbolic-ref", "--quiet", f"{REMOTES}{remote}/HEAD") or ""
        usual = (self.git.ask("config", "init.defaultBranch"), "master") if self.checkout else ()
        names = (theirs.removeprefix(f"{REMOTES}{remote}/"), *usual, (current or "").removeprefix(HEADS))
        return next((name for name in names if name and self.git.commit_of(HEADS + name)), None)

    def base_commit(self) -> str:
        return tip_of(self.git, self.base) if self.base else self.git.commit_of("HEAD") or tip_of(self.git, "main")

    def remote_of(self, branch: str | None) -> str | None:
        names = self.git("remote").splitlines()
        own = self.git.ask("config", f"branch.{branch}.remote") if branch and len(names) > 1 else None
        likely = (own, "origin", names[0] if len(names) == 1 else None)
        return self.project.remote or next((name for name in likely if name in names), None)

    def start_at(self, given: str | None, worktrees: Path) -> Start:
        """A local branch becomes the base. Any other ref is only a start, as is a branch of one of `worktrees`."""
        if given is None:
            return self.newest(self.base) if self.base else Start(self.base_commit(), None, is_tip=False)
        ref = self._full_name(given)
        if ref.startswith(HEADS) and not self._is_a_sessions(ref, worktrees):
            return self.newest(ref.removeprefix(HEADS))
        start = self.newest_of(ref, self.base)
        is_upstream = self.base and (upstream := self._upstream_of(self.base)) and upstream.ours == ref
        return start._replace(ref=None) if is_upstream else start

    def check_for_anyone(self, given: str, worktrees: Path) -> None:
        """Stashes, recovery refs and sessions' branches are other people's work."""
        ref = self._full_name(given) if re.fullmatch(r"[^:@]+", given) else ""
        which = (f"--contains={ref}", *_PUBLIC) if ref.isalnum() else (ref,) if ref.startswith(_PUBLIC) else ()
        places = self.git("for-each-ref", "--format=.%(worktreepath)", *which).splitlines() if which else []
        if all(Path(place[1:]).parent == worktrees for place in places):
            raise Refusal(Code.FORBIDDEN, _OTHERS)

    def newest(self, base: str) -> Start:
        """The base's tip or, under `fetch`, that of its remote branch if that is simply ahead."""
        tip, upstream = tip_of(self.git, base), self._upstream_of(base)
        if upstream is None:
            return Start(tip, base)
        warning, name = self._fetch(upstream), upstream.ours.removeprefix(REMOTES)
        theirs = self.git.commit_of(upstream.ours)
        if theirs is None or theirs == tip:
            return Start(tip, base, warning=warning)
        ahead, behind = map(int, self.git("rev-list", "--left-right", "--count", f"{tip}...{theirs}").split())
        if behind and not ahead and self.project.fetch:
            return Start(theirs, base, is_tip=False, warning=warning)
        if behind:
            advice = "pull it" if ahead else "pull it, or give the project `fetch = true`"
            warning = (
                f"{base} is behind {name}, by {behind} commit{'s' * (behind > 1)}; {advice}, and update the session"
            )
        return Start(tip, base, warning=warning)

    def newest_of(self, ref: str, base: str | None) -> Start:
        remote = next((one for one in self.git("remote").splitlines() if ref.startswith(f"{REMOTES}{one}/")), None)
        theirs = HEADS + ref.removeprefix(f"{REMOTES}{remote}/")
        warning = self._fetch(_Upstream(remote, theirs, ref)) if remote else None
        if (commit := self.git.commit_of(ref)) is None:
            raise _no_such(ref)
        return Start(commit, base, False, ref, warning)

    def _full_name(self, given: str) -> str:
        """Or its commit, if it is not a ref's name."""
        if not given.isprintable() or (commit := self.git.commit_of(given)) is None or not commit.isalnum():
            raise _no_such(given)
        name = self.git.ask("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", given) or ""
        return name if name.startswith("refs/") else commit

    def _is_a_sessions(self, ref: str, worktrees: Path) -> bool:
        places = self.git("for-each-ref", "--format=%(worktreepath)", ref).splitlines()
        return any(Path(place).parent == worktrees for place in places)

    def _upstream_of(self, branch: str) -> _Upstream | None:
        asked = "--format=%(upstream:remotename) %(upstream:remoteref) %(upstream)"
        found = self.git("for-each-ref", asked, HEADS + branch).split()
        if len(found) == len(_Upstream._fields) and found[2].startswith(REMOTES):
            return _Upstream(*found)
        remote = self.remote_of(branch)
        return _Upstream(remote, HEADS + branch, f"{REMOTES}{remote}/{branch}") if remote else None

    def _fetch(self, upstream: _Upstream) -> str | None:
        """A warning if it fails, as work can go on without it."""
        if self.project.fetch:
            options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
            try:
                self.online("fetch", *options, "--", upstream.remote, f"+{upstream.theirs}:{upstream.ours}")
            except Refusal as refusal:
                return f"the base may be out of date, as {refusal.detail}"
        return None


def tip_of(git: Git, base: str) -> str:
    if commit := git.commit_of(HEADS + base):
        return commit
    if not git("for-each-ref", "--count=1"):
        raise Refusal(Code.PROJECT_INVALID, "the project's repository is empty; give it a first commit")
    raise Refusal(Code.PROJECT_INVALID, f"the project has no base branch {base!r}; correct its `base`")


def top_of(git: Git, path: str) -> str:
    """Of the repository that a folder is in."""
    if not (path.isprintable() and os.path.isdir(path)):
        raise Refusal(Code.PROJECT_NOT_FOUND, f"there is no folder {path!r:.300} on the gateway's host")
    inside = git.at("-C", path).with_setting("safe.bareRepository", "all")
    if top := inside.ask("rev-parse", "--show-toplevel") or inside.ask("rev-parse", "--absolute-git-dir"):
        return top
    said = inside.run("rev-parse").said
    cause = said if "dubious" in said else "run `git init` and commit there, or work in place with --here"
    raise Refusal(Code.PROJECT_INVALID, f"{path} is not in a git repository; {cause}")


def _no_such(ref: str) -> Refusal:
    hint = "a branch that only the remote has is origin/NAME"
    return Refusal(Code.INVALID_MESSAGE, f"base: the project has no branch, tag or commit {ref!r:.300}; {hint}")
