"""A session's history: on the terminal, and exported."""

import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from gateway.cli.command import Console
from gateway.cli.prefixes import SessionArgument
from gateway.cli.reports import usage_line
from gateway.cli.terminal import one_line, print_json, safe

if TYPE_CHECKING:
    from gateway.client import Client, Event, Message, Page, Session
    from gateway.model.turn import ToolCall

T = TypeVar("T")


async def print_transcript(client: "Client", session: str, last: int | None = None) -> None:
    """With `last`, only that many, and no answer that is still being written."""
    messages = deque([message async for message in _every(partial(client.messages, session))], maxlen=last)
    frame = messages[0].frame if messages else 0
    for message in messages:
        if message.frame != frame:
            frame = message.frame
            typer.secho(f"--- frame {frame}: a fresh context ---", dim=True)
        if last and message.state in ("queued", "running"):
            continue
        typer.secho(f"[{one_line(_heading(message))}]", bold=True)
        for call in message.tool_calls:
            typer.secho(tool_label(call, call.status), dim=True)
        for attached in message.attachments:
            typer.secho(one_line(f"attachment: {attached.name} ({attached.media_type})"), dim=True)
        for text in message.subagents.values():
            typer.secho("\n  ".join(f"subagent: {safe(text).strip()}".split("\n")), dim=True)
        if message.role == "background":  # no task has these
            for warning in message.warnings:
                typer.secho(f"warning: {one_line(warning)}", dim=True)
        print(safe(message.text).rstrip("\n"))


def tool_label(call: "ToolCall", status: str) -> str:
    status = "goes on after the turn" if status == "background" else one_line(status)
    tool = "subagent's tool" if call.subagent else "tool"
    return f"{tool} {status}: {one_line(call.title or call.kind)}"


async def export(
    console: Console,
    id: SessionArgument,
    format: Annotated[Literal["jsonl", "markdown"], typer.Option(help="All of it, or a transcript to read.")] = "jsonl",
) -> None:
    """Print a whole session, to keep or to pass on."""
    session = await console.client.session(id)
    await (_as_json_lines if format == "jsonl" else _as_markdown)(console.client, session)


async def events_after(client: "Client", session: str, after: int = 0) -> AsyncIterator["Event"]:
    while (page := await client.event_page(session, after=after, limit=1000)).items:
        for event in page.items:
            yield event
        after = page.items[-1].seq


async def _as_json_lines(client: "Client", session: "Session") -> None:
    print_json({"session": session})
    async for event in events_after(client, session.id):
        print_json({"event": event})
    async for task in _every(partial(client.tasks, session=session.id)):
        print_json({"task": task})


async def _as_markdown(client: "Client", session: "Session") -> None:
    """Whatever a caller or an agent wrote goes in as code, so it cannot pass for a heading, a link or HTML."""
    print(f"# Session {_span(session.id)}\n")
    facts = {
        "Title": session.title,
        "Caller": session.caller,
        "Project": session.project,
        "Created": session.created_at.isoformat(timespec="seconds"),
        "State": session.closed_reason or session.state,
        "Usage": usage_line(session.usage),
    }
    print(*(f"- {name}: {_span(fact)}" for name, fact in facts.items() if fact), sep="\n")
    if session.instructions:
        print(f"\n## Instructions\n\n{_block(session.instructions)}")
    frame = None
    async for message in _every(partial(client.messages, session.id)):
        if frame not in (None, message.frame):
            print(f"\n---\n\nFrame {message.frame}: a fresh context.")
        frame = message.frame
        by = f" from {_span(message.delegate)}" if message.delegate and message.role != "user" else ""
        print(f"\n## {_span(_heading(message))}{by}, {message.at.isoformat(timespec='seconds')}\n")
        notes = [
            f"- Tool{' of a subagent' if call.subagent else ''}: {_span(f'{call.status}: {call.title or call.kind}')}"
            for call in message.tool_calls
        ]
        notes += [f"- Attachment: {_span(one.name)}" for one in message.attachments]
        notes += [f"- Warning: {_span(warning)}" for warning in message.warnings]
        notes += [f"- Error: {_span(message.error.message)}"] if message.error else []
        print(*notes, *([""] if notes else []), _block(message.text), sep="\n")
        for name, text in message.subagents.items():
            print(f"\n### Subagent {_span(name)}\n\n{_block(text)}")


async def _every(list_page: Callable[..., Awaitable["Page[T]"]]) -> AsyncIterator[T]:
    page = await list_page(limit=1000)
    while True:
        for item in page.items:
            yield item
        if not page.next:
            return
        page = await list_page(limit=1000, cursor=page.next)


def _heading(message: "Message") -> str:
    ending = message.error.code if message.error else message.state if message.state != "completed" else None
    return ", ".join(
        filter(None, (message.role, "seed" if message.task is None else message.steer and "steer", ending))
    )


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    flat = safe(" ".join(text.split()))
    fence, gap = _fence(flat, 1), " " if "`" in flat or not flat else ""
    return f"{fence}{gap}{flat}{gap}{fence}"


def _block(text: str) -> str:
    fence = _fence(text, 3)
    return "\n".join((f"{fence}text", safe(text).rstrip("\n"), fence))
