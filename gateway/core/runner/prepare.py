"""Getting a task's place ready: its workspace, and the tools that its agent is given."""

from gateway.core.access.tool_grants import Grant
from gateway.core.node import Node
from gateway.core.runner.journal import Journal
from gateway.links.link import Delegate, NotSent, Worksite
from gateway.model.codes import Refusal, failure
from gateway.model.tasks import scope_of
from gateway.store.sessions import sessions


async def prepare(node: Node, journal: Journal, delegate: Delegate) -> Worksite:
    task = journal.task
    if delegate.kind != "acp":
        if task.in_workspace:
            journal.warn("WORKSPACE_UNUSED", f"{delegate.name} is an LDP delegate, and cannot see this workspace")
        return Worksite()
    session = await node.database.read(sessions.find, task.session)
    assert session
    if session.workspace:
        try:
            warning = await node.workspaces.restore(session.workspace)
        except Refusal as refusal:
            raise NotSent(failure(refusal.code, refusal.detail)) from None
        if warning:
            journal.warn("WORKSPACE_REBUILT", warning)
            delegate.close_link(scope_of(task), None)  # its process is still in the deleted folder
    tools = tuple(dict.fromkeys((*session.tools, *delegate.tools)))
    servers = [node.grants.server_for(Grant(delegate.name, scope_of(task), tools))] if tools else []
    return Worksite(session.workspace.path if session.workspace else None, servers)
