"""Saying what a queued task waits for."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.background import Background
from gateway.core.runner.journal import Journal
from gateway.model.tasks import WaitReason

_QUIET_SECS = 1  # a shorter wait is not worth a commit
_IN_WORDS: dict[WaitReason, str] = {
    "turn": "an earlier task in its conversation or workspace",
    "prerequisite": "task {task.after}, which it follows",
    "summary": "the summary that its context starts from",
    "budget": "running tasks that may use up the caller's daily budget",
    "slot": "delegate {task.delegate}, which runs as many tasks as it may (max_concurrent)",
    "process": "an agent process, as all that it may use are busy (limits.agent_processes, limits.agents_per_caller)",
    "git": "its workspace, which git is busy with",
    "setup": "its worktree to be made ready",
    "memory": "room for its input, as other large tasks are on their way (limits.bytes_in_flight)",
}


class WaitNotice:
    def __init__(self, journal: Journal, background: Background) -> None:
        self._journal = journal
        self._background = background

    @contextmanager
    def around(self, reason: WaitReason) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(_QUIET_SECS, self._announce, reason)
        try:
            yield
        finally:
            timer.cancel()

    def _announce(self, reason: WaitReason) -> None:
        message = "it waits for " + _IN_WORDS[reason].format(task=self._journal.task)
        self._background.start(self._journal.note_wait(reason, message))
