"""The /v1 routes of sessions."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct

from gateway.doors.v1.route import Call, Limit, Listing, NoQuery, Routes, wants_stream
from gateway.http.connections import Urgency
from gateway.http.exchange import Position, convert
from gateway.http.streams import stream
from gateway.model import api
from gateway.model.api import Page
from gateway.model.events import Event
from gateway.model.history import Message
from gateway.model.sessions import Session
from gateway.model.states import SessionState
from gateway.model.tasks import Task
from protocol import jsontext, sse

routes = Routes()


class SessionFilter(Listing):
    caller: str | None = None
    project: str | None = None
    state: SessionState | None = None
    prefix: str | None = None
    q: str | None = None
    label: str | None = None
    order: Literal["created", "activity"] | None = None


class EventFilter(Struct):
    after: Position | None = None
    cursor: Position | None = None
    task: str | None = None
    limit: Limit = 1000


class MessageFilter(Struct):
    frame: Position | None = None
    cursor: Annotated[str, Meta(pattern=r"^[0-9]{1,18}\.[0-9]{1,9}$")] = "0.0"
    limit: Limit = 100


@routes("POST", "/v1/sessions")
async def create_session(call: Call[NoQuery, api.SessionRequest]) -> Session:
    """Open a session."""
    return await call.gateway.sessions.create(call.caller, call.body)


@routes("GET", "/v1/sessions")
async def list_sessions(call: Call[SessionFilter, None]) -> Page[Session]:
    """List sessions, newest first. `q` finds those with all its words, and `label` is KEY or KEY=VALUE."""
    return await call.gateway.sessions.page(call.caller, call.query.filters(), call.query.cursor, call.query.limit)


@routes("GET", "/v1/sessions/{id}")
async def get_session(call: Call[NoQuery, None]) -> Session:
    """Read a session."""
    return await call.gateway.sessions.get(call.caller, call.id)


@routes("PATCH", "/v1/sessions/{id}")
async def change_session(call: Call[NoQuery, api.SessionChanges]) -> Session:
    """Change a session's title, labels or options."""
    return await call.gateway.sessions.change(call.caller, call.id, call.body)


@routes("GET", "/v1/sessions/{id}/events")
async def list_events(call: Call[EventFilter, None]) -> Page[Event] | web.StreamResponse:
    """Read the log after a cursor: a page, or with `Accept: text/event-stream` a stream."""
    feeds, query, headers = call.gateway.feeds, call.query, call.request.headers
    session = (await call.gateway.sessions.visible(call.caller, call.id)).key
    after = query.after if query.cursor is None else query.cursor
    if last_seen := headers.get("Last-Event-ID"):  # a browser reconnects with its first URL, so this comes first
        after = convert(last_seen, Position, "Last-Event-ID")
    if not wants_stream(call.request):
        return await feeds.page(session, after, query.task, query.limit)
    if (start := await feeds.start_of(session, after, query.task)) is None:
        return web.Response(status=204)  # which tells an EventSource not to reconnect

    async def pieces() -> AsyncGenerator[bytes]:
        yield b""  # some proxies hold the headers back until there is a body
        async for events in feeds.follow(session, start, query.task):
            yield b"".join([sse.frame(jsontext.encode(event), event.seq, event.kind) for event in events])
            del events  # an idle watcher holds none

    return await stream(call.request, pieces())


@routes("GET", "/v1/sessions/{id}/messages")
async def list_messages(call: Call[MessageFilter, None]) -> Page[Message]:
    """Read the log folded into turns, oldest first."""
    seq, skip = map(int, call.query.cursor.split("."))
    return await call.gateway.sessions.messages(call.caller, call.id, call.query.frame, (seq, skip), call.query.limit)


@routes("POST", "/v1/sessions/{id}/fork")
async def fork_session(call: Call[NoQuery, api.ForkRequest]) -> Session:
    """Start a new session from this one's transcript, or from a summary of it."""
    return await call.gateway.forks.fork(call.caller, call.id, call.body)


@routes("POST", "/v1/sessions/{id}/continue")
async def continue_session(call: Call[NoQuery, api.ContinueRequest]) -> Task:
    """Start a fresh frame from a seed, with its first task."""
    return await call.gateway.forks.continue_(
        call.caller, call.id, call.body, traceparent=call.request.headers.get("traceparent")
    )


@routes("POST", "/v1/sessions/{id}/resume")
async def resume_session(call: Call[NoQuery, api.ResumeRequest]) -> Session:
    """Reopen a session, on another delegate if one is named."""
    return await call.gateway.lifecycle.resume(call.caller, call.id, call.body.delegate)


@routes("POST", "/v1/sessions/{id}/close", urgency=Urgency.CONTROL)
async def close_session(call: Call[NoQuery, api.CloseRequest]) -> Session:
    """Close a session, which cancels its unfinished tasks and removes its worktree."""
    return await call.gateway.lifecycle.close(call.caller, call.id, call.body.force)
