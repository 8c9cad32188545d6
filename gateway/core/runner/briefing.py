"""Telling a delegate what it has missed, and saying so: a conversation is never silently blank."""

from gateway.core.node import Node
from gateway.core.runner.journal import Journal
from gateway.links.link import Link
from gateway.model.history import History
from gateway.model.tasks import Task
from gateway.store.sessions import history


async def wait_for_summary(node: Node, task: Task) -> None:
    """A frame's seed may still be being written."""
    while task.frame:
        change = node.feeds.next_change(task.session)
        if not await node.database.read(history.awaits_summary, task):
            return
        await change.wait()


async def read(node: Node, task: Task, link: Link) -> History:
    if task.context == "caller" and not link.remembers:  # a plain relay, which is never added to
        return History()
    told = await node.database.read(history.for_task, task, link.conversation, link.blank, node.limits.context_bytes)
    told.handed_on = [attempt.handed_on for attempt in task.attempts if attempt.handed_on is not None]
    return told


def warn(journal: Journal, link: Link, told: History) -> None:
    name = journal.task.delegate
    if link.lost:
        outcome = "its context was rebuilt from this session's log" if told.turns or told.seed else "it starts afresh"
        journal.warn("CONTEXT_REBUILT", f"{name} has lost the conversation ({link.lost}), so {outcome}")
    elif told.turns:
        journal.warn("CONTEXT_REBUILT", f"{name} had not seen earlier turns, so its context was rebuilt from the log")
    if told.handed_on:
        journal.warn("HANDED_OFF", f"{name} took the task over from an agent that could not go on")
    if told.still_running:
        journal.warn("CONTEXT_INCOMPLETE", f"an earlier turn has not ended, so {name} will hear of it only later")
    if told.cut:
        journal.warn("CONTEXT_CUT", "the oldest part of the context was left out (limits.context_bytes)")
    if told.summary_failed:
        journal.warn("SUMMARY_FAILED", "no summary was written, so the context is the parent's transcript")
