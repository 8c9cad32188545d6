"""The gateway's verbs as MCP tools. Each docstring is what the host's model reads."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from msgspec.structs import replace

from gateway import __version__
from gateway.cli.watch import attachments_of
from gateway.client import Client, Event, GatewayError, Task
from gateway.model.events import Kind
from gateway.model.turn import Turn
from protocol import jsontext

_LONGEST_WAIT_SECS = 50  # hosts commonly give a tool 60 s


def build(client: Client, *, allow_answers: bool, allow_merge: bool) -> MCPServer:
    server = MCPServer("ldp-gateway", version=__version__, log_level="WARNING")

    def tool(*, read_only: bool = False, offered: bool = True) -> Callable[[Callable[..., Awaitable[object]]], None]:
        def add(verb: Callable[..., Awaitable[object]]) -> None:
            @functools.wraps(verb)
            async def call(**arguments: Any) -> str:
                try:
                    return jsontext.encode(await verb(**arguments)).decode()
                except GatewayError as error:
                    raise ToolError(str(error)) from None

            if offered:
                server.add_tool(call, annotations=ToolAnnotations(read_only_hint=read_only), structured_output=False)

        return add

    async def standing(task: Task, after: int = 0) -> dict[str, Any]:
        facts = {name: getattr(task, name) for name in ("id", "session", "state", "delegate")}
        asked = (await client.questions(state="open", session=task.session)).items
        if task.ended:
            error = task.error and replace(task.error, partial_output=_without_bytes(task.error.partial_output))
            facts |= {"output": _without_bytes(task.output), "error": error}
            later = [question for question in asked if question.task == task.id]
            return (
                facts | {"warnings": task.warnings, "usage": task.usage} | ({"open_questions": later} if later else {})
            )
        page = await client.event_page(task.session, task=task.id, after=after)
        cursor = int(page.next) if page.next else page.items[-1].seq if page.items else after
        return facts | {"progress": _progress(page.items), "after": cursor, "open_questions": asked}

    @tool(read_only=True)
    async def list_delegates() -> object:
        """List the agents and delegates behind the gateway, with their skills and health."""
        return [{"name": one.name, "skills": one.skills, "health": one.health} for one in await client.delegates()]

    @tool()
    async def submit_task(
        skill: str,
        input: str | dict[str, Any],
        id: str | None = None,
        session: str | None = None,
        delegate: str | None = None,
        project: str | None = None,
        preset: str | None = None,
        wait_secs: float = 20,
    ) -> object:
        """Hand over a task. `session` adds it to a conversation; `project` opens one in a git worktree of its own.
        An `id` makes the call safe to repeat. If the task has not ended when this returns, use follow_task."""
        if session and (project or preset):
            raise ToolError("a session keeps its own project and preset; give either it or them")
        if project or preset:
            if not any(skill in one.skills for one in await client.delegates() if delegate in (None, one.name)):
                raise ToolError(f"the skill {skill!r} is not on offer; see list_delegates")  # before a worktree is made
            named = id and f"{(await client.whoami()).name}-{id}"
            session = (await client.create_session(id=named, project=project, preset=preset, delegate=delegate)).id
        wait = max(0, min(wait_secs, _LONGEST_WAIT_SECS))
        return await standing(await client.submit(skill, input, id=id, session=session, delegate=delegate, wait=wait))

    @tool(read_only=True)
    async def follow_task(id: str, after: int = 0, wait_secs: float = 20) -> object:
        """Wait for a task. Gives its result, or else its progress since the `after` of the last call, and any
        questions that are waiting for a person. A progress's `retracted` is text at the end of earlier progress that
        the agent took back. Attachments are only named; `ldp-gateway tasks show ID --json` prints their bytes."""
        return await standing(await client.task(id, wait=max(0, min(wait_secs, _LONGEST_WAIT_SECS))), after)

    @tool()
    async def cancel_task(id: str) -> object:
        """Cancel a task."""
        return await standing(await client.cancel(id))

    @tool(read_only=True)
    async def read_diff(session: str) -> object:
        """Read what a session has changed in its project."""
        return await client.diff(session)

    @tool(offered=allow_answers)
    async def answer_question(
        id: str,
        decision: Literal["allow", "deny"] | None = None,
        option: str | None = None,
        text: str | None = None,
        values: dict[str, Any] | None = None,
    ) -> object:
        """Answer an agent's question, with exactly one of decision, option, text and values. An option with a
        `reach` also settles later requests unasked: in this `session`, or for good in the `project`, for the `user`,
        or to an `unknown` extent."""
        return await client.answer(id, decision, option=option, text=text, values=values)

    @tool(offered=allow_merge)
    async def merge_session(session: str, revision: str, commit: str | None = None) -> object:
        """Merge a session into its project's base. `revision` comes from read_diff; pending files need a `commit`
        message."""
        return await client.merge_session(session, commit=commit, revision=revision)

    return server


def _progress(events: list[Event]) -> dict[str, Any]:
    turn, retracted = Turn(), ""
    for event in events:
        data = event.data
        if event.kind == Kind.TEXT_RETRACTED and len(data["text"]) > len(turn.text):  # it began before these events
            retracted, data = data["text"].removesuffix(turn.text) + retracted, {"text": turn.text}
        turn.add(event.kind, data)
    more = {"retracted": retracted, "subagents": turn.digest.subagents}
    return {**_without_bytes(turn.output(None)), **{name: value for name, value in more.items() if value}}


def _without_bytes(output: Any) -> Any:
    """Base64 would fill the host's context, and tell its model nothing."""
    named = [{"name": one.get("name"), "media_type": one.get("media_type")} for one in attachments_of(output)]
    return output | {"attachments": named} if named else output
