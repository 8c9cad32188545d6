"""A task whose delegate, or whose workspace, is not on the node that holds it."""

from msgspec.structs import replace

from gateway.core.node import Node
from gateway.core.runner.journal import Journal
from gateway.model import clock
from gateway.model.codes import Code
from gateway.model.events import Kind, event
from gateway.model.tasks import Task
from gateway.store.sessions import sessions
from gateway.store.tasks import writes

_LONGEST_UNSEEN_SECS = 60


async def hosts_of(node: Node, task: Task) -> list[str]:
    """The other nodes that could run it, be they up or away."""
    session = await node.database.read(sessions.find, task.session) if task.in_workspace else None
    return node.peers.others_with(task.delegate, session.workspace_node if session else None)


def why_it_waits(task: Task, hosts: list[str]) -> str:
    needed = "its workspace" if task.in_workspace else f"delegate {task.delegate}"
    return f"it waits for {needed}, whose node is away: {', '.join(hosts)}"


async def warn_once(journal: Journal, message: str) -> None:
    if message not in journal.task.warnings:
        warning = event(Kind.WARNING, {"code": Code.NODE_AWAY, "message": message})
        await journal.advance(replace(journal.task, warnings=(message,)), [warning])


def secs_to_next_look(task: Task, secs_left: float) -> float:
    """The longer it has waited, the less often it is looked at."""
    age_secs = (clock.now() - task.created_at).total_seconds()
    return max(writes.CLAIM_SECS, min(age_secs / 4, secs_left, _LONGEST_UNSEEN_SECS))
