"""Moving a task to another delegate, when that can neither run it twice nor lose its conversation."""

from msgspec.structs import replace

from gateway.core.node import Node
from gateway.core.router import unfit
from gateway.links.link import Delegate, LinkChanged, MaybeSent, NotSent
from gateway.model.codes import Code
from gateway.model.sessions import session_scope
from gateway.model.tasks import Task
from gateway.store import conversations, sessions, tasks

NEEDS_REST = (Code.AGENT_LIMIT_REACHED, Code.AGENT_AUTH_REQUIRED)


def note_fault(node: Node, delegate: Delegate, task: Task, fault: NotSent | MaybeSent) -> None:
    code = fault.error.code
    if isinstance(fault, LinkChanged) or code == Code.LOOP_DETECTED:
        return
    node.router.observe(delegate.name, task.skill, False, None, None)
    if code in NEEDS_REST and delegate.kind == "acp":
        delegate.standing.mark_down(f"it is cooling down after {code}", node.limits.cool_down_secs)
    elif isinstance(fault, NotSent) and fault.retry_after:
        delegate.standing.mark_down("it asked for a pause", min(fault.retry_after, node.limits.cool_down_secs))
    else:
        delegate.standing.faulted(code)


async def elsewhere(node: Node, task: Task, tried: set[str], handing_off: bool) -> tuple[Delegate, Task] | None:
    """The next delegate, and the task as it goes there."""
    others = [
        one
        for one in node.router.able(task.skill, None, task.hops)
        if one.name not in tried and not one.standing.problem
    ]
    if handing_off or task.in_workspace:
        others = [one for one in others if one.kind == "acp"]
    if task.named or not others:
        return None
    session = await node.database.read(sessions.find, task.session)
    assert session
    if not handing_off and (session.delegate == task.delegate or await _in_conversation(node, task)):
        return None
    delegate, route = node.router.choose(task.skill, [one for one in others if not unfit(one)] or others)
    if handing_off:  # the conversation goes with it
        await node.database.write(sessions.move_to, session.id, delegate.name)
    context = "session" if handing_off and delegate.context == "caller" else session.context_with(delegate.context)
    reason = f"{'handed off' if handing_off else 'failed over'} from {task.delegate}: {route.reason}"
    return delegate, replace(task, delegate=delegate.name, context=context, route=replace(route, reason=reason))


async def _in_conversation(node: Node, task: Task) -> bool:
    stored = await node.database.read(conversations.in_scope, session_scope(task.session))
    return task.delegate in stored and await node.database.read(tasks.any_ended_with, task)
