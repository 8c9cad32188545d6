"""A task whose delegate, or whose workspace, is not on the node that holds it."""

from msgspec import Struct

from gateway.core.cluster.peers import Peers
from gateway.model import clock
from gateway.model.tasks import Task
from gateway.store.engine.database import Database
from gateway.store.sessions import sessions
from gateway.store.tasks import writes


class Placement(Struct, frozen=True):
    nodes: list[str]  # the other nodes that could run the task, be they up or away
    problem: str | None  # why none of them will do so now


async def find(database: Database, peers: Peers, task: Task) -> Placement:
    session = await database.read(sessions.find, task.session) if task.in_workspace else None
    workspace_node = session.workspace_node if session else None
    if not (nodes := peers.others_with(task.delegate, workspace_node)):
        where = " where its workspace is" if workspace_node else ""
        return Placement([], f"delegate {task.delegate} is no longer configured{where}")
    if any(map(peers.is_up, nodes)):
        return Placement(nodes, None)
    needed = "its workspace" if task.in_workspace else f"delegate {task.delegate}"
    return Placement(nodes, f"it waits for {needed}, whose node is away: {', '.join(nodes)}")


def secs_to_next_look(task: Task, secs_left: float) -> float:
    """The longer it has waited, the less often it is looked at."""
    age_secs = (clock.now() - task.created_at).total_seconds()
    return max(writes.CLAIM_SECS, min(age_secs / 4, secs_left, writes.LONGEST_UNSEEN_SECS))
