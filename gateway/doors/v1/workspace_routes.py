"""The /v1 routes for reviewing a session's work, moving it, and pruning what is left."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from gateway.doors.v1 import downloads
from gateway.doors.v1.route import Call, Listing, NoQuery, Routes
from gateway.fairness.memory import NoRoom
from gateway.http import bodies
from gateway.model.api import (
    CheckRequest,
    MergeRequest,
    Page,
    Proposals,
    PushRequest,
    RemovalRequest,
    RevertRequest,
    UpdateRequest,
)
from gateway.model.codes import Refusal
from gateway.model.sessions import Session
from gateway.model.tasks import Task
from gateway.model.workspaces import CONTEXT_LINES, Artifact, Diff, Leftover
from gateway.store.engine.database import StoreUnavailable

routes = Routes()


class WorkFilter(Struct):
    task: str | None = None
    file: str | None = None


class DiffFilter(WorkFilter):
    context: Annotated[int, Meta(ge=0, le=1_000_000)] = CONTEXT_LINES


class PatchFilter(WorkFilter):
    revision: str | None = None


@routes("GET", "/v1/sessions/{id}/diff")
async def get_diff(call: Call[DiffFilter, None]) -> Diff:
    """Show a session's commits, edits and new files against its base, or those of one turn or one file."""
    return await call.gateway.reviews.diff(call.caller, call.id, call.query.task, call.query.file, call.query.context)


@routes("GET", "/v1/sessions/{id}/patch")
async def get_patch(call: Call[PatchFilter, None]) -> web.StreamResponse:
    """Download the same as a patch for `git apply`, whole and with binary files."""
    patch = await call.gateway.reviews.patch(
        call.caller, call.id, call.query.task, call.query.file, call.query.revision
    )
    return web.Response(body=patch, headers=downloads.headers_for("session.patch"))


@routes("GET", "/v1/sessions/{id}/changes")
async def list_changes(call: Call[Listing, None]) -> Proposals:
    """List the proposals under openspec/changes."""
    return await call.gateway.reviews.proposals(call.caller, call.id, call.query.cursor or 0, call.query.limit)


@routes("GET", "/v1/sessions/{id}/artifacts")
async def list_artifacts(call: Call[Listing, None]) -> Page[Artifact]:
    """List the files that a session has written."""
    return await call.gateway.reviews.artifacts(call.caller, call.id, call.query.cursor or 0, call.query.limit)


@routes("GET", "/v1/sessions/{id}/artifacts/{name}")
async def get_artifact(call: Call[NoQuery, None]) -> web.StreamResponse:
    """Download one file."""
    name = call.request.match_info["name"]
    headers = downloads.headers_for(name)
    pieces, response = call.gateway.reviews.artifact(call.caller, call.id, name), web.StreamResponse(headers=headers)
    piece: bytes | None = await anext(pieces)  # while a refusal can still be the answer
    try:
        await response.prepare(call.request)
        while piece is not None:
            await bodies.write(call.request, response, piece)
            piece = await anext(pieces, None)
    except (OSError, NoRoom, Refusal, StoreUnavailable):
        if call.request.transport:  # so that part of a file is not taken for the whole
            call.request.transport.abort()
    return response


@routes("POST", "/v1/sessions/{id}/merge")
async def merge_session(call: Call[NoQuery, MergeRequest]) -> Session:
    """Merge a session's work into its project's base, and close it."""
    return await call.gateway.worktrees.merge(call.caller, call.id, call.body)


@routes("POST", "/v1/sessions/{id}/push")
async def push_session(call: Call[NoQuery, PushRequest]) -> Session:
    """Push a session's work to a branch of its project's remote, and run `after_push`. It stays open."""
    return await call.gateway.worktrees.push(call.caller, call.id, call.body)


@routes("POST", "/v1/sessions/{id}/update")
async def update_session(call: Call[NoQuery, UpdateRequest]) -> Session:
    """Bring the base into a session's worktree. Conflicts are left for its next turn."""
    return await call.gateway.worktrees.update(call.caller, call.id)


@routes("POST", "/v1/sessions/{id}/revert")
async def revert_session(call: Call[NoQuery, RevertRequest]) -> Session:
    """Put a session's files back as they were before a task, a revert or an update."""
    return await call.gateway.worktrees.revert(call.caller, call.id, call.body.task)


@routes("POST", "/v1/sessions/{id}/check")
async def check_session(call: Call[NoQuery, CheckRequest]) -> Task:
    """Run the project's checks on a session's files, as a task."""
    return await call.gateway.worktrees.check(call.caller, call.id, call.body)


@routes("GET", "/v1/leftovers")
async def list_leftovers(call: Call[NoQuery, None]) -> Page[Leftover]:
    """List kept folders, recovery refs and orphaned worktrees, with their sizes. For operators."""
    return await call.gateway.leftovers.page(call.caller)


@routes("POST", "/v1/leftovers/remove")
async def remove_leftovers(call: Call[NoQuery, RemovalRequest]) -> Page[Leftover]:
    """Remove leftovers by name. One that could not be removed has a `problem`. For operators."""
    return await call.gateway.leftovers.remove(call.caller, call.body.names)
