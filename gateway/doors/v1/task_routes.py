"""The /v1 routes of tasks and questions."""

from collections.abc import AsyncGenerator

from aiohttp import web
from msgspec import Struct

from gateway.core.verbs.submissions import Arrival
from gateway.doors.v1 import downloads
from gateway.doors.v1.route import Call, Listing, NoQuery, Routes, wants_stream
from gateway.http.connections import Urgency
from gateway.http.streams import stream
from gateway.model.api import Feedback, Page, Steered, SteerRequest, TaskBody
from gateway.model.inbox import Inbox
from gateway.model.questions import Answer, Approval, Question
from gateway.model.states import QuestionState, TaskState
from gateway.model.tasks import Task
from protocol import jsontext, sse

routes = Routes()


class Whose(Struct):
    caller: str | None = None


class TaskFilter(Listing):
    caller: str | None = None
    session: str | None = None
    state: TaskState | None = None
    prefix: str | None = None


class QuestionFilter(Listing):
    caller: str | None = None
    session: str | None = None
    state: QuestionState | None = None
    prefix: str | None = None


@routes("POST", "/v1/tasks")
async def submit_task(call: Call[NoQuery, TaskBody]) -> Task:
    """Hand over a task. With no session, it gets a new one. With `after`, it runs only once that task completes."""
    arrival = Arrival(traceparent=call.request.headers.get("traceparent"))
    return await call.gateway.submissions.submit(call.caller, call.body, arrival)


@routes("GET", "/v1/tasks")
async def list_tasks(call: Call[TaskFilter, None]) -> Page[Task]:
    """List tasks, newest first."""
    return await call.gateway.tasks.page(call.caller, call.query.filters(), call.query.cursor, call.query.limit)


@routes("GET", "/v1/tasks/{id}")
async def get_task(call: Call[Whose, None]) -> Task:
    """Read a task."""
    return await call.gateway.tasks.get(call.caller, call.id, call.query.caller)


@routes("POST", "/v1/tasks/{id}/cancel", urgency=Urgency.CONTROL)
async def cancel_task(call: Call[Whose, None]) -> Task:
    """Cancel a task, unless it has ended."""
    return await call.gateway.tasks.cancel(call.caller, call.id, call.query.caller)


@routes("POST", "/v1/tasks/{id}/steer")
async def steer_task(call: Call[NoQuery, SteerRequest]) -> Steered:
    """Give a task more input, which joins its turn or else is queued as the next."""
    steered = await call.gateway.steers.steer(call.caller, call.id, call.body)
    return Steered(steered.delivery, await call.gateway.tasks.whole(steered.task))


@routes("GET", "/v1/tasks/{id}/attachments/{name}")
async def get_attachment(call: Call[Whose, None]) -> web.StreamResponse:
    """Download an attachment of a task's input or output."""
    name = call.request.match_info["name"]
    content = await call.gateway.tasks.attachment(call.caller, call.id, call.query.caller, name)
    return web.Response(body=content, headers=downloads.headers_for(name))


@routes("POST", "/v1/tasks/{id}/feedback")
async def rate_task(call: Call[Whose, Feedback]) -> Task:
    """Say how good a task's result was, from 0 to 1. Routing learns from it."""
    return await call.gateway.tasks.rate(call.caller, call.id, call.query.caller, call.body.score)


@routes("GET", "/v1/inbox")
async def get_inbox(call: Call[Whose, None]) -> Inbox | web.StreamResponse:
    """Name the open questions and the last tasks to end: once, or with `Accept: text/event-stream` at each change."""
    if not wants_stream(call.request):
        return await call.gateway.inboxes.get(call.caller, call.query.caller)
    states = call.gateway.inboxes.follow(call.caller, call.query.caller)

    async def pieces() -> AsyncGenerator[bytes]:
        async for inbox in states:
            yield sse.frame(jsontext.encode(inbox), name="inbox") if inbox else b""

    return await stream(call.request, pieces())


@routes("GET", "/v1/questions")
async def list_questions(call: Call[QuestionFilter, None]) -> Page[Question]:
    """List questions, newest first."""
    return await call.gateway.questions.page(call.caller, call.query.filters(), call.query.cursor, call.query.limit)


@routes("GET", "/v1/questions/{id}")
async def get_question(call: Call[NoQuery, None]) -> Question:
    """Read a question."""
    return await call.gateway.questions.get(call.caller, call.id)


@routes("POST", "/v1/questions/{id}/answer", urgency=Urgency.CONTROL)
async def answer_question(call: Call[NoQuery, Answer]) -> Question:
    """Answer a question. The first answer wins."""
    return await call.gateway.questions.answer(call.caller, call.id, call.body)


@routes("GET", "/v1/sessions/{id}/approvals")
async def list_approvals(call: Call[Listing, None]) -> Page[Approval]:
    """List what a session has been told to allow again, newest first."""
    return await call.gateway.questions.approvals(call.caller, call.id, call.query.cursor, call.query.limit)


@routes("POST", "/v1/sessions/{id}/approvals/{name}/withdraw", urgency=Urgency.CONTROL)
async def withdraw_approval(call: Call[NoQuery, None]) -> Approval:
    """Have that request asked about again."""
    return await call.gateway.questions.withdraw_approval(call.caller, call.id, call.request.match_info["name"])
