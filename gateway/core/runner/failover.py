"""Moving a task to another delegate, when that can neither run it twice nor lose its conversation."""

from msgspec.structs import replace

from gateway.core.node import Node
from gateway.core.runner.slots import needs_claiming
from gateway.links.link import Delegate, LinkChanged, MaybeSent, NotSent
from gateway.model.codes import Code, failure
from gateway.model.routes import Route
from gateway.model.tasks import Task
from gateway.store.sessions import sessions
from gateway.store.tasks import tasks

NEEDS_REST = (Code.AGENT_LIMIT_REACHED, Code.AGENT_AUTH_REQUIRED)
# These say something of one task and nothing of its delegate, so one caller cannot spoil it for the others.
_THE_TASKS_OWN = (
    Code.LOOP_DETECTED,
    Code.TOO_LARGE,
    Code.INVALID_MESSAGE,
    Code.PAYLOAD_MODE_FAILED,
    Code.NO_DELEGATE,
    Code.WORKSPACE_MISSING,
    Code.WORKSPACE_FAILED,
)


class Resting(NotSent):
    """The delegate has asked to be left alone, so it was not even tried."""


def check_usable(delegate: Delegate) -> None:
    if secs := delegate.breaker.paused_secs:
        code = Code.AGENT_LIMIT_REACHED if delegate.kind == "acp" else Code.RATE_LIMITED
        raise Resting(failure(code, f"{delegate.name} is at its limit, and rests for {secs:.0f} s more"), secs)


def note_fault(node: Node, delegate: Delegate, task: Task, fault: NotSent | MaybeSent) -> None:
    code = fault.error.code
    if isinstance(fault, LinkChanged | Resting) or code in _THE_TASKS_OWN:
        return
    node.router.observe(delegate.name, task.skill, False, None, None)
    if code in NEEDS_REST and delegate.kind == "acp":
        # A login can be renewed at any moment, so a task with nowhere else to go may try.
        rest = delegate.breaker.pause if code == Code.AGENT_LIMIT_REACHED else delegate.breaker.mark_down
        rest(f"it is cooling down after {code}", node.limits.cool_down_secs)
    elif isinstance(fault, NotSent) and fault.retry_after:
        delegate.breaker.pause("it asked for a pause", min(fault.retry_after, node.limits.cool_down_secs))
    else:
        delegate.breaker.faulted(code)


async def elsewhere(node: Node, task: Task, tried: set[str], handing_off: bool) -> tuple[Delegate, Task] | None:
    """The next delegate, and the task as it goes there."""
    others = [
        one
        for one in node.router.able(task.skill, None, task.hops)
        if one.name not in tried and not one.breaker.problem and _can_take(node, task, one)
    ]
    if handing_off or task.in_workspace:
        others = [one for one in others if one.kind == "acp"]
    if task.named or not others:
        return None
    session = await node.database.read(sessions.find, task.session)
    assert session
    talking_to = await node.database.read(tasks.conversing, session.id, [task.delegate], or_queued=False, but=task.id)
    if not handing_off and task.delegate in (session.delegate, talking_to):
        return None
    names = [one.name for one in others]
    current = (
        session.delegate
        if session.delegate in names
        else await node.database.read(tasks.conversing, session.id, names, or_queued=True)
    )
    if current:  # an earlier task has moved, and the session must not be split
        delegate, route = others[names.index(current)], Route("the session's conversation is there")
    else:
        delegate, route = node.router.choose(task.skill, others)
    if handing_off:  # the conversation goes with it
        await node.database.write(sessions.move_to, session.id, delegate.name)
    context = "session" if handing_off and delegate.context == "caller" else session.context_with(delegate.context)
    reason = f"{'handed off' if handing_off else 'failed over'} from {task.delegate}: {route.reason}"
    return delegate, replace(task, delegate=delegate.name, context=context, route=replace(route, reason=reason))


def _can_take(node: Node, task: Task, delegate: Delegate) -> bool:
    if task.in_workspace:
        return delegate.configured
    # What has been tried is forgotten when a task changes nodes, so it must not go back and forth.
    changes_nodes = node.peers.shared and needs_claiming(task, delegate)
    return not (changes_nodes and any(attempt.delegate == delegate.name for attempt in task.attempts))
