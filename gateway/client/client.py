"""One method for each route."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

from aiohttp import ClientResponse

from gateway.client.connection import Connection, GatewayError, given
from gateway.client.outage import Outage
from gateway.client.reports import Reports
from gateway.client.worktrees import GIT_SECS, Worktrees
from gateway.model.api import Labels, Page, Seed, Steered
from gateway.model.attachments import NewAttachment
from gateway.model.checks import Candidates, Verify
from gateway.model.events import Event, Kind
from gateway.model.history import Message
from gateway.model.inbox import Inbox
from gateway.model.questions import Answer, Approval, Question
from gateway.model.sessions import ForkMode, Session
from gateway.model.tasks import OnQuestion, Task
from gateway.model.vocabulary import Contract
from protocol import sse

_POLL_SECS = 25
_REOPEN_SECS = 0.05  # a gateway that is shutting down ends each stream at once
_LARGEST_EVENT_BYTES = 2**30


class Client(Reports, Worktrees):
    """`url` is `http://HOST:PORT`, with any path prefix, or `unix:PATH`.

    `events`, `watch_inbox` and `result` reconnect for up to `reconnect_secs`, and tell `on_outage` when they begin to.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8090",
        token: str | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        reconnect_secs: float = 60,
        on_outage: Callable[[GatewayError], None] | None = None,
    ):
        super().__init__(Connection(url, token, tls))
        self._outage = partial(Outage, reconnect_secs, on_outage)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._connection.close()

    async def submit(
        self,
        skill: str,
        input: object,
        *,
        id: str | None = None,
        session: str | None = None,
        delegate: str | None = None,
        contract: Contract | None = None,
        after: str | None = None,
        attachments: Sequence[NewAttachment] = (),
        options: Mapping[str, str | bool] | None = None,
        on_question: OnQuestion | None = None,
        verify: Verify | Mapping[str, Any] | None = None,
        candidates: Candidates | Mapping[str, Any] | None = None,
        wait: float = 0,
    ) -> Task:
        body = given(id=id, session=session, delegate=delegate, contract=contract, after=after, on_question=on_question)
        body |= given(attachments=attachments or None, options=dict(options) if options else None)
        body |= given(verify=verify, candidates=candidates)
        return await self._call("POST", ("tasks",), Task, {"skill": skill, "input": input, **body}, wait)

    async def task(self, id: str, /, *, caller: str | None = None, wait: float = 0) -> Task:
        return await self._call("GET", ("tasks", id), Task, wait=wait, caller=caller)

    async def result(self, id: str, /, *, caller: str | None = None) -> Task:
        """Wait for a task's end, through restarts of the gateway."""
        poll = partial(self.task, id, caller=caller, wait=_POLL_SECS)
        while True:
            if (task := await self._outage().outlast(poll)).ended:
                return task
            await asyncio.sleep(0.1)  # a gateway that is shutting down answers at once

    async def cancel(self, id: str, /, *, caller: str | None = None) -> Task:
        return await self._call("POST", ("tasks", id, "cancel"), Task, caller=caller)

    async def steer(self, task: str, /, input: object, *, id: str | None = None) -> Steered:
        """Give a task more input. It joins the task's turn if it can, and is otherwise queued as the next."""
        return await self._call("POST", ("tasks", task, "steer"), Steered, {"input": input, "id": id})

    async def attachment(self, task: str, /, name: str, *, caller: str | None = None) -> bytes:
        return await self._connection.download(("tasks", task, "attachments", name), caller=caller)

    async def feedback(self, id: str, /, score: float, *, caller: str | None = None) -> Task:
        return await self._call("POST", ("tasks", id, "feedback"), Task, {"score": score}, caller=caller)

    async def tasks(
        self,
        *,
        session: str | None = None,
        state: str | None = None,
        caller: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        prefix: str | None = None,
    ) -> Page[Task]:
        query: dict[str, Any] = {"session": session, "state": state, "caller": caller, "prefix": prefix}
        return await self._call("GET", ("tasks",), Page[Task], limit=limit, cursor=cursor, **query)

    async def create_session(
        self,
        *,
        id: str | None = None,
        project: str | None = None,
        preset: str | None = None,
        delegate: str | None = None,
        title: str | None = None,
        instructions: str | None = None,
        labels: Labels | None = None,
        seed: Seed | None = None,
        options: Mapping[str, str | bool] | None = None,
        base: str | None = None,
        cwd: str | None = None,
    ) -> Session:
        """For an operator, `project` may be a repository's absolute path, and `cwd` a folder to work in place."""
        body = given(id=id, project=project, preset=preset, delegate=delegate, title=title, instructions=instructions)
        body |= given(labels=labels, seed=seed, options=dict(options) if options else None, base=base, cwd=cwd)
        return await self._call("POST", ("sessions",), Session, body, GIT_SECS)

    async def session(self, id: str, /) -> Session:
        return await self._call("GET", ("sessions", id), Session)

    async def sessions(
        self,
        *,
        project: str | None = None,
        state: str | None = None,
        caller: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        prefix: str | None = None,
        q: str | None = None,
        label: str | None = None,
        order: Literal["created", "activity"] | None = None,
    ) -> Page[Session]:
        """`q` finds those with all its words, and `label` is `KEY` or `KEY=VALUE`."""
        query: dict[str, Any] = {"project": project, "state": state, "caller": caller, "prefix": prefix}
        query |= {"q": q, "label": label, "order": order}
        return await self._call("GET", ("sessions",), Page[Session], limit=limit, cursor=cursor, **query)

    async def change_session(
        self,
        id: str,
        /,
        *,
        title: str | None = None,
        labels: Labels | None = None,
        options: Mapping[str, str | bool] | None = None,
    ) -> Session:
        changes = given(title=title, labels=labels, options=options and dict(options))
        return await self._call("PATCH", ("sessions", id), Session, changes)

    async def events(self, session: str, /, *, after: int = 0, task: str | None = None) -> AsyncGenerator[Event]:
        """Follow a session's log, each event once and in order, through lost connections and restarts.

        It ends when the session is closed or, with `task`, after that task's last event.
        """
        outage, path = self._outage(), ("sessions", session, "events")
        while True:
            try:
                query = {"after": after, "task": task}
                async with self._connection.open("GET", path, None, {"Accept": sse.MEDIA_TYPE}, query) as response:
                    if response.status == 204:
                        return
                    outage.over()
                    async for data in _frames_of(response):
                        event = self._connection.parse(data, Event)
                        after = event.seq
                        yield event
                        if task is not None and event.kind == Kind.TASK_ENDED:
                            return
                await asyncio.sleep(_REOPEN_SECS)
            except GatewayError as error:
                await outage.pause(error)

    async def event_page(
        self, session: str, /, *, after: int = 0, task: str | None = None, limit: int | None = None
    ) -> Page[Event]:
        return await self._call(
            "GET", ("sessions", session, "events"), Page[Event], after=after, task=task, limit=limit
        )

    async def messages(
        self, session: str, /, *, frame: int | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[Message]:
        path = ("sessions", session, "messages")
        return await self._call("GET", path, Page[Message], frame=frame, limit=limit, cursor=cursor)

    async def fork_session(
        self,
        session: str,
        /,
        mode: ForkMode = "full",
        *,
        id: str | None = None,
        delegate: str | None = None,
        at: str | None = None,
        title: str | None = None,
    ) -> Session:
        body = given(mode=mode, id=id, delegate=delegate, at=at, title=title)
        return await self._call("POST", ("sessions", session, "fork"), Session, body, GIT_SECS)

    async def continue_session(
        self,
        session: str,
        /,
        input: object,
        *,
        seed: Seed | None = None,
        id: str | None = None,
        skill: str | None = None,
        wait: float = 0,
    ) -> Task:
        body = {"input": input, "seed": seed, "id": id, "skill": skill}
        return await self._call("POST", ("sessions", session, "continue"), Task, body, wait)

    async def resume_session(self, session: str, /, *, delegate: str | None = None) -> Session:
        return await self._call("POST", ("sessions", session, "resume"), Session, {"delegate": delegate}, GIT_SECS)

    async def close_session(self, id: str, /, *, force: bool = False) -> Session:
        return await self._call("POST", ("sessions", id, "close"), Session, {"force": force}, GIT_SECS)

    async def inbox(self, *, caller: str | None = None) -> Inbox:
        return await self._call("GET", ("inbox",), Inbox, caller=caller)

    async def watch_inbox(self, *, caller: str | None = None) -> AsyncGenerator[Inbox]:
        """The inbox as it is, and again whenever it has changed, through lost connections and restarts."""
        outage, last, headers = self._outage(), None, {"Accept": sse.MEDIA_TYPE}
        while True:
            try:
                async with self._connection.open("GET", ("inbox",), None, headers, {"caller": caller}) as response:
                    outage.over()
                    async for data in _frames_of(response):
                        if (inbox := self._connection.parse(data, Inbox)) != last:
                            yield (last := inbox)
                await asyncio.sleep(_REOPEN_SECS)
            except GatewayError as error:
                await outage.pause(error)

    async def question(self, id: str, /) -> Question:
        return await self._call("GET", ("questions", id), Question)

    async def questions(
        self,
        *,
        state: str | None = None,
        session: str | None = None,
        caller: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        prefix: str | None = None,
    ) -> Page[Question]:
        query: dict[str, Any] = {"state": state, "session": session, "caller": caller, "prefix": prefix}
        return await self._call("GET", ("questions",), Page[Question], limit=limit, cursor=cursor, **query)

    async def answer(
        self,
        question: str,
        /,
        decision: Literal["allow", "deny"] | None = None,
        *,
        option: str | None = None,
        text: str | None = None,
        values: dict[str, Any] | None = None,
        remember: Literal["session"] | None = None,
    ) -> Question:
        """With "deny", `text` is the reason. With "allow", `remember` has the gateway allow the same again."""
        answer = Answer(decision, option, text, values, remember)
        return await self._call("POST", ("questions", question, "answer"), Question, answer)

    async def approvals(
        self, session: str, /, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Approval]:
        return await self._call("GET", ("sessions", session, "approvals"), Page[Approval], limit=limit, cursor=cursor)

    async def withdraw_approval(self, session: str, /, id: str) -> Approval:
        return await self._call("POST", ("sessions", session, "approvals", id, "withdraw"), Approval)


async def _frames_of(response: ClientResponse) -> AsyncGenerator[bytes]:
    reader = sse.Reader(_LARGEST_EVENT_BYTES)
    async for chunk in response.content.iter_any():
        for data in reader.feed(chunk):
            yield data
