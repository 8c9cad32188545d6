"""Pushing in three steps: making the commit, sending it, and only then moving the session's branch to it."""

import os
import re

from msgspec.structs import replace

from gateway.model.codes import Code, Refusal
from gateway.model.workspaces import Push
from gateway.processes.environment import redacted
from gateway.workspaces import checkpoints, commits
from gateway.workspaces.git import Git, Result
from gateway.workspaces.repository import HEADS, REMOTES, Repository
from gateway.workspaces.worktree import Worktree

_OPTIONS = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no")
_MOVED_ON = "somebody else has pushed there; push to another `branch`, or have the agent pull that one first"


class Rejected(Refusal):
    """The remote has said no, so the push has surely not arrived."""


def plan(worktree: Worktree, home: Repository, message: str | None, revision: str | None, branch: str | None) -> Push:
    record = worktree.record
    if branch is None:
        current = worktree.current_branch()
        branch = (
            record.pushes[-1].branch if record.pushes else record.branch if current in (None, record.base) else current
        )
    if not (branch and branch.isprintable()) or home.git.run("check-ref-format", HEADS + branch).status:
        raise Refusal(Code.INVALID_MESSAGE, f"branch: git does not take {branch!r:.300} as a branch's name")
    if (remote := home.remote_of(record.base)) is None:
        advice = "add one with `git remote add origin URL`, or name one as the project's `remote`"
        raise Refusal(Code.PUSH_REFUSED, f"the project has no remote to push to; {advice}")
    work, commit = commits.commit_work(worktree, message, revision)
    checkpoints.keep(worktree, commit, work.start)
    earlier = _earlier(worktree, remote, branch)
    return Push(remote=remote, branch=branch, commit=commit, reviewed=work, theirs=earlier.theirs if earlier else None)


def look_before(worktree: Worktree, home: Repository, push: Push) -> tuple[Push, str | None]:
    """The push with what others have put on its branch, and the commit that it may replace there."""
    tip, earlier = _tip_there(home, push), _earlier(worktree, push.remote, push.branch)
    if earlier is None or tip != earlier.commit:
        return replace(push, theirs=tip), None
    keeps_theirs = push.theirs is None or worktree.repository.contains(push.commit, push.theirs)
    return push, tip if keeps_theirs and push.branch != worktree.record.base else None


def send(worktree: Worktree, home: Repository, push: Push, replaceable: str | None) -> None:
    git, ref = home.online, HEADS + push.branch
    if (worktree.git_dir / "lfs/objects").is_dir() and git.ask("config", "filter.lfs.clean"):  # its hook does not run
        _check(git, git.run("lfs", "push", "--", push.remote, push.commit), push)
    lease = [f"--force-with-lease={ref}:{replaceable}"] if replaceable else []
    _check(git, git.run("push", *_OPTIONS, *lease, "--", push.remote, f"{push.commit}:{ref}"), push)


def has_arrived(home: Repository, push: Push) -> bool:
    """Raises `Refusal` if the remote cannot say."""
    noted = home.git.commit_of(f"{REMOTES}{push.remote}/{push.branch}")
    return bool(noted and home.git.contains(noted, push.commit)) or _tip_there(home, push) == push.commit


def follow(worktree: Worktree, push: Push) -> None:
    """Bring the session's branch and index to the commit. No file changes."""
    git, before = worktree.git, push.reviewed.end
    if worktree.head() == before.head != push.commit:
        git("reset", "--quiet", "--no-refresh", push.commit, "--", ".")
        worktree.set_merging(())
        worktree.move_head(push.commit, f"push to {push.remote}")
    if (branch := worktree.current_branch()) == worktree.record.branch:  # for tools such as `gh pr create`
        with worktree.records_lock:
            git.run("config", f"branch.{branch}.remote", push.remote)
            git.run("config", f"branch.{branch}.merge", HEADS + push.branch)


def _earlier(worktree: Worktree, remote: str, branch: str) -> Push | None:
    return next((one for one in worktree.record.pushes if (one.remote, one.branch) == (remote, branch)), None)


def _tip_there(home: Repository, push: Push) -> str | None:
    git, ref = home.online, HEADS + push.branch
    if url := git.ask("remote", "get-url", "--push", "--", push.remote):  # which need not be where it fetches
        git = git.with_setting("remote.ldp-gateway-push.url", url)
    _check(git, found := git.run("ls-remote", "--", "ldp-gateway-push" if url else push.remote, ref), push)
    return next((line.split()[0] for line in os.fsdecode(found.output).splitlines() if line.split()[1] == ref), None)


def _check(git: Git, result: Result, push: Push) -> None:
    if result.status:
        verdicts = re.findall(r"(?m)^!\t.*\t(.*)", result.output.decode(errors="replace"))
        words = [*verdicts, *(line.strip() for line in result.said.splitlines() if not line.startswith("hint:"))]
        is_sure = any("rejected]" in one for one in verdicts)
        advice = [_MOVED_ON] if any(one.startswith("[rejected]") for one in verdicts) else []
        said = redacted("; ".join(filter(None, (*words, *advice))), git.secrets)
        raise (Rejected if is_sure else Refusal)(
            Code.PUSH_REFUSED, f"{push.branch} was not pushed to {redacted(push.remote, ())}: {said}"
        )
