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
        own = current if current and worktree.owns(current) else record.branch
        branch = record.pushes[-1].branch if record.pushes else own
    if not (branch and branch.isprintable()) or home.git.run("check-ref-format", HEADS + branch).status:
        raise Refusal(Code.INVALID_MESSAGE, f"branch: git does not take {branch!r:.300} as a branch's name")
    if (remote := home.remote_of(record.base)) is None:
        advice = "add one with `git remote add origin URL`, or name one as the project's `remote`"
        raise Refusal(Code.PUSH_REFUSED, f"the project has no remote to push to; {advice}")
    if branch.startswith(("refs/", f"{remote}/")):
        raise Refusal(Code.INVALID_MESSAGE, f"branch: give its bare name, without `refs/heads/` or `{remote}/`")
    work, commit = commits.commit_work(worktree, message, revision)
    checkpoints.keep(worktree, commit, work.start)
    theirs = next((one.theirs for one in reversed(_earlier(worktree, remote, branch))), None)
    return Push(remote=remote, branch=branch, commit=commit, reviewed=work, theirs=theirs)


def is_to_a_base(worktree: Worktree, home: Repository, push: Push) -> bool:
    return push.branch in (worktree.record.base, home.base)


def look_before(worktree: Worktree, home: Repository, push: Push) -> tuple[Push, str | None]:
    """The push with what others have put on its branch, and the commit that it may replace there."""
    push = replace(push, seen=(tip := _tip_there(home, push)))
    if tip not in [one.commit for one in _earlier(worktree, push.remote, push.branch)]:
        return replace(push, theirs=tip), None
    keeps_theirs = push.theirs is None or worktree.repository.contains(push.commit, push.theirs)
    return push, tip if keeps_theirs and not is_to_a_base(worktree, home, push) else None


def warnings_of(worktree: Worktree, push: Push) -> list[str]:
    """Before it is sent."""
    git = worktree.repository
    if not git("for-each-ref", "--count=1", f"{REMOTES}{push.remote}/"):
        return []
    count = int(git("rev-list", "--count", push.reviewed.start, "--not", f"--remotes={push.remote}"))
    commits = f"{count} commit{'s' * (count > 1)} of {worktree.record.base or 'its start'}"
    return [f"the push also has {commits} that {push.remote} lacked, and that the diff does not show"] * bool(count)


def send(worktree: Worktree, home: Repository, push: Push, replaceable: str | None) -> None:
    git, ref = home.online, HEADS + push.branch
    if (worktree.git_dir / "lfs/objects").is_dir() and git.ask("config", "filter.lfs.clean"):  # its hook does not run
        _check(git, git.run("lfs", "push", "--", push.remote, push.commit), push)
    lease = [f"--force-with-lease={ref}:{replaceable}"] if replaceable else []
    _check(git, git.run("push", *_OPTIONS, *lease, "--", push.remote, f"{push.commit}:{ref}"), push)


def has_arrived(home: Repository, push: Push) -> bool:
    """Raises `Refusal` if the remote cannot say."""
    if (tip := _tip_there(home, push)) in (push.commit, push.seen, None):
        return tip == push.commit
    return bool(tip and home.git.commit_of(tip) and home.git.contains(tip, push.commit))


def follow(worktree: Worktree, push: Push) -> None:
    """Bring the session's branch and index to the commit. No file changes."""
    git, before = worktree.git, push.reviewed.end
    if worktree.head() == before.head != push.commit:
        git("reset", "--quiet", "--no-refresh", push.commit, "--", ".")
        worktree.set_merging(())
        worktree.move_head(push.commit, f"push to {push.remote}")
        worktree.sync()
    if (branch := worktree.current_branch()) == worktree.record.branch:  # for tools such as `gh pr create`
        with worktree.records_lock:
            git.run("config", f"branch.{branch}.remote", push.remote)
            git.run("config", f"branch.{branch}.merge", HEADS + push.branch)


def _earlier(worktree: Worktree, remote: str, branch: str) -> list[Push]:
    return [one for one in worktree.record.pushes if (one.remote, one.branch) == (remote, branch)]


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
