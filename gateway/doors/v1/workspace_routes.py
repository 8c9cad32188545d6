"""The /v1 routes for reviewing and merging a session's work."""

from aiohttp import web

from gateway.doors.v1 import downloads
from gateway.doors.v1.route import Call, Listing, NoQuery, Routes
from gateway.fairness.memory import NoRoom
from gateway.http import bodies
from gateway.model.api import MergeRequest, Page, Proposals
from gateway.model.codes import Refusal
from gateway.model.sessions import Session
from gateway.model.workspaces import Artifact, Diff
from gateway.store.engine.database import StoreUnavailable

routes = Routes()


@routes("GET", "/v1/sessions/{id}/diff")
async def get_diff(call: Call[NoQuery, None]) -> Diff:
    """Show a session's commits, edits and new files against its base."""
    return await call.gateway.reviews.diff(call.caller, call.id)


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
    return await call.gateway.lifecycle.merge(call.caller, call.id, call.body)
