"""The gateway's verbs as MCP tools. Each docstring is what the host's model reads."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from msgspec.structs import replace

from gateway import __version__
from gateway.cli.opening import submit_in_new_session
from gateway.cli.watch import attachments_of
from gateway.client import Client, Event, GatewayError, NewAttachment, Refused, Session, Task
from gateway.model.events import Kind
from gateway.model.turn import Turn
from protocol import jsontext
from protocol.ids import new_id

_FILE_BYTES = 64 * 2**20
_LONGEST_WAIT_SECS = 50  # hosts commonly give a tool 60 s


def build(client: Client, *, allow_answers: bool, allow_merge: bool, attach_from: list[Path]) -> MCPServer:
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
        for child in task.children if task.candidates and not task.ended else ():
            asked += (await client.questions(state="open", session=child)).items
        if task.ended:
            error = task.error and replace(task.error, partial_output=_without_bytes(task.error.partial_output))
            facts |= {"output": _without_bytes(task.output), "error": error}
            facts |= {
                name: value for name in ("checks", "children", "winner_session") if (value := getattr(task, name))
            }
            later = [question for question in asked if question.task == task.id]
            return (
                facts | {"warnings": task.warnings, "usage": task.usage} | ({"open_questions": later} if later else {})
            )
        page = await client.event_page(task.session, task=task.id, after=after)
        cursor = int(page.next) if page.next else page.items[-1].seq if page.items else after
        return facts | {"progress": _progress(page.items), "after": cursor, "open_questions": asked}

    @tool(read_only=True)
    async def list_delegates() -> object:
        """List the agents and delegates behind the gateway, with their skills, health and options."""
        return [
            {"name": one.name, "skills": one.skills, "health": one.health}
            | ({"options": {option.id: option.choices for option in one.options}} if one.options else {})
            for one in await client.delegates()
        ]

    @tool(read_only=True)
    async def list_projects() -> object:
        """List the projects and presets that submit_task can name."""
        me = await client.whoami()
        return {"projects": me.projects, "presets": me.presets}

    @tool(read_only=True)
    async def list_sessions(q: str | None = None, project: str | None = None, cursor: str | None = None) -> object:
        """List sessions, the last active first. `q` keeps those whose conversation has all its words."""
        page = await client.sessions(q=q, project=project, order="activity", limit=20, cursor=cursor)
        return {"items": list(map(_summary, page.items)), "next": page.next}

    @tool()
    async def close_session(session: str) -> object:
        """Close a session, and cancel its unfinished tasks. It is refused while the session has unmerged work."""
        return _summary(await client.close_session(session))

    @tool()
    async def submit_task(
        skill: str,
        input: str | dict[str, Any],
        id: str | None = None,
        session: str | None = None,
        delegate: str | None = None,
        project: str | None = None,
        preset: str | None = None,
        files: list[str] | None = None,
        attachments: list[dict[str, str]] | None = None,
        options: dict[str, str | bool] | None = None,
        verify: dict[str, Any] | None = None,
        candidates: dict[str, Any] | None = None,
        wait_secs: float = 20,
    ) -> object:
        """Hand over a task. `session` adds it to a conversation; `project` opens one in a git worktree of its own,
        and is a name from list_projects or a repository's absolute path.
        An `id` makes the call safe to repeat. If the task has not ended when this returns, use follow_task.
        `files` are absolute paths of files to attach, and `attachments` are `{name, media_type, data}` in base64.
        `options`, such as a model, come from list_delegates.
        `verify` is `{checks?, schema?, repairs?}`, and `{}` runs all the project's checks after the turn.
        `candidates` is `{delegates, run: "together" or "in_turn"}`; the first to pass wins."""
        attached = await asyncio.to_thread(lambda: [_file(path, attach_from) for path in files or ()])
        attached += map(_inline, attachments or ())
        if session and (project or preset):
            raise ToolError("a session keeps its own project and preset; give either it or them")
        id, wait = id or new_id(), max(0, min(wait_secs, _LONGEST_WAIT_SECS))

        async def submit(session: str | None) -> Task:
            more: dict[str, Any] = {"attachments": attached, "options": options, "wait": wait}
            more |= {"verify": verify, "candidates": candidates}
            return await client.submit(skill, input, id=id, session=session, delegate=delegate, **more)

        if project and project.startswith("/") and project not in (await client.whoami()).projects:
            await asyncio.to_thread(_check_project, project, attach_from)
        opens, task = project or preset, None
        if opens and not any(skill in one.skills for one in await client.delegates() if delegate in (None, one.name)):
            raise ToolError(f"the skill {skill!r} is not on offer; see list_delegates")
        try:
            place = {"project": project, "preset": preset, "delegate": delegate}
            task = await (submit_in_new_session(client, id, submit, **place) if opens else submit(session))
            return await standing(task)
        except GatewayError as error:
            if isinstance(error, Refused) and not task:
                raise
            raise ToolError(
                f'{error}. The task may be running; so that it runs once, repeat this with id "{id}"'
            ) from None

    @tool()
    async def steer_task(id: str, input: str, steer_id: str | None = None) -> object:
        """Give a running task more input. It has `joined` the turn, or is `queued` as the `task` that runs next.
        A `steer_id` makes the call safe to repeat."""
        steered = await client.steer(id, input, id=steer_id)
        return {"delivery": steered.delivery, "task": await standing(steered.task)}

    @tool(read_only=True)
    async def follow_task(id: str, after: int = 0, wait_secs: float = 20) -> object:
        """Wait for a task. Gives its result, or else its progress since the `after` of the last call, and any
        questions that are waiting for a person. A progress's `retracted` is text at the end of earlier progress that
        the agent took back. Attachments are only named; `ldp-gateway tasks attachment ID NAME` gives their bytes."""
        return await standing(await client.task(id, wait=max(0, min(wait_secs, _LONGEST_WAIT_SECS))), after)

    @tool()
    async def cancel_task(id: str) -> object:
        """Cancel a task."""
        return await standing(await client.cancel(id))

    @tool(read_only=True)
    async def read_diff(session: str, task: str | None = None, file: str | None = None) -> object:
        """Read what a session has changed in its project: all of it, or only in one `task` or one `file`."""
        return await client.diff(session, task=task, file=file)

    @tool(offered=allow_answers)
    async def answer_question(
        id: str,
        decision: Literal["allow", "deny"] | None = None,
        option: str | None = None,
        text: str | None = None,
        values: dict[str, Any] | None = None,
        remember: Literal["session"] | None = None,
    ) -> object:
        """Answer an agent's question, with one of decision, option, text and values. "deny" may have its reason as
        `text`, and "allow" may `remember` the same request for the session. An option with a
        `reach` also settles later requests unasked: in this `session`, or for good in the `project`, for the `user`,
        or to an `unknown` extent."""
        return await client.answer(id, decision, option=option, text=text, values=values, remember=remember)

    @tool(offered=allow_merge)
    async def merge_session(session: str, revision: str, commit: str | None = None) -> object:
        """Merge a session into its project's base. `revision` comes from read_diff; pending files need a `commit`
        message."""
        return await client.merge_session(session, commit=commit, revision=revision)

    return server


def _summary(session: Session) -> dict[str, Any]:
    return {name: getattr(session, name) for name in ("id", "title", "state", "activity", "project", "active_at")}


def _check_inside(path: Path, folders: list[Path]) -> None:
    if not any(path.resolve().is_relative_to(folder.resolve()) for folder in folders):
        raise ValueError(f"it is outside {', '.join(map(str, folders))}; a person can widen that with --attach-from")


def _check_project(path: str, folders: list[Path]) -> None:
    try:
        _check_inside(Path(path), folders)
    except (OSError, ValueError) as error:
        raise ToolError(f"cannot work on {path}: {error}") from None


def _file(path: str, folders: list[Path]) -> NewAttachment:
    try:
        _check_inside(Path(path), folders)
        if not Path(path).is_file() or Path(path).stat().st_size > _FILE_BYTES:
            raise ValueError(f"it is not a regular file of at most {_FILE_BYTES} bytes")
        return NewAttachment.of(Path(path).name, Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ToolError(f"cannot attach {path}: {error}") from None


def _inline(given: dict[str, str]) -> NewAttachment:
    try:
        return NewAttachment(**given)
    except TypeError:
        raise ToolError("an attachment has a name, its data in base64, and maybe a media_type") from None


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
