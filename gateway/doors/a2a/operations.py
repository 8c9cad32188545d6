"""A2A's operations, in terms of the gateway's verbs."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from gateway.config.schema import Caller
from gateway.core.gateway import Gateway
from gateway.core.verbs.ids import check_ids
from gateway.doors.a2a import cards, pushing, sending, views
from gateway.doors.a2a.updates import SoFar, Update, Updates
from gateway.doors.a2a.views import View
from gateway.http.connections import connection_of
from gateway.http.exchange import Position, base_url, convert
from gateway.model.codes import Code, Refusal
from gateway.model.questions import NO_QUESTIONS
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.store.engine.database import StoreUnavailable
from gateway.store.tasks import changes
from protocol.a2a import messages
from protocol.a2a.errors import A2aError, Reason
from protocol.a2a.messages import Artifact, State
from protocol.a2a.requests import AboutPush, Configuration, Listing, Operation, PushConfig, Send, Version

_QUICK_SECS = 0.5  # a task that ends within this is answered from memory, with no look at its log
_PAGE_SIZE = 50
_UNENDED = (TaskState.QUEUED, TaskState.RUNNING)
_FILTERS: dict[State | None, dict[str, Any]] = {
    None: {},
    State.UNSPECIFIED: {},
    State.SUBMITTED: {"states": _UNENDED, "is_asking": False, "was_tried": False},
    State.WORKING: {"states": _UNENDED, "is_asking": False, "was_tried": True},
    State.INPUT_REQUIRED: {"states": _UNENDED, "is_asking": True},
    **{theirs: {"states": (ours,)} for ours, theirs in views.ENDINGS.items()},
}


class Asked(Struct):
    operation: Operation
    version: Version
    params: Any
    caller: Caller
    skill: str | None  # of its route
    request: web.Request


class Operations:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._tasks = gateway.tasks

    async def answer(self, asked: Asked) -> object:
        params, caller = asked.params, asked.caller
        match asked.operation:
            case Operation.SEND:
                return await self._send(asked)
            case Operation.GET:
                return await self._shown(asked, await self._tasks.get(caller, params.id), params.history_length)
            case Operation.CANCEL:
                task = await self._tasks.cancel(caller, params.id)
                if task.ended and task.state != TaskState.CANCELLED:
                    raise A2aError(Reason.TASK_NOT_CANCELABLE, f"this task has {task.state} already")
                return await self._shown(asked, task, None)
            case Operation.LIST:
                return await self._list(asked, params)
            case Operation.CARD:
                return cards.card_for(asked.request, self._gateway, caller, with_legacy=asked.version == "0.3")
        return await self._push_configs(asked, params)

    async def follow(self, asked: Asked) -> AsyncGenerator[list[Update]]:
        cursor, most = asked.request.headers.get("Last-Event-ID"), None
        after: int | None = convert(cursor, Position, "Last-Event-ID") if cursor else None
        if is_a_send := asked.operation is Operation.STREAM:
            answered, most = asked.params.message.task_id, _how(asked.params).history_length
            task = await self._take(asked)
            after = 0 if after is None and answered != task.id else after
        elif (task := await self._tasks.get(asked.caller, asked.params.id)).ended and after is None:
            raise A2aError(Reason.UNSUPPORTED_OPERATION, "this task has ended; get it, or resume with Last-Event-ID")
        history = View(task).history(self._base_url(asked), most)
        ending = partial(self._ending, asked.caller, task.id)
        updates = Updates(self._gateway, replace(task, input=None, output=None, error=None), asked.version, ending)
        return updates.follow(after, history, ends_at_a_question=is_a_send or asked.version == "0.3")

    async def _take(self, asked: Asked) -> Task:
        """This takes the message out of the request, so that one which waits does not keep it."""
        send: Send = asked.params
        asked.params, gateway, push = None, self._gateway, _how(send).push
        sending.check(send.message, gateway.config.limits.id_chars)
        if target := push and pushing.target_for(push, asked.version):
            self._check_pushes()
            gateway.push_targets.check(target)
        skill = asked.skill or sending.skill_in(send)
        if sending.opens_a_task(asked.caller, send, skill):
            task = await sending.start(gateway, asked.caller, send, skill, asked.request)
        else:
            task = await sending.go_on(gateway, asked.caller, send.message)
        if target:
            try:
                await gateway.push_targets.put(task, target)
            except (Refusal, StoreUnavailable) as error:  # a refusal would say that the task was not taken
                problem = f"task {task.id} is stored, but not its push config ({error}); send the message again"
                raise Refusal(Code.INTERNAL, problem) from None
        return task

    async def _send(self, asked: Asked) -> messages.Task:
        how, is_new = _how(asked.params), not asked.params.message.task_id
        task, limits = await self._take(asked), self._gateway.config.limits
        connection_of(asked.request).only_waits()

        async def needs_its_caller() -> bool:
            nonlocal task
            task = await self._tasks.get(asked.caller, task.id)
            return task.ended or bool(await self._gateway.questions.open_for(task))

        try:
            if how.waits and is_new and not task.ended and (task := await self._tasks.wait(task, _QUICK_SECS)).ended:
                return await self._shown(asked, task, how.history_length, has_asked=False)
            if how.waits:
                await self._gateway.feeds.until(task.session, needs_its_caller, limits.queue_secs + limits.task_secs)
            return await self._shown(asked, task, how.history_length)
        except StoreUnavailable as error:  # UNAVAILABLE would say that it never started
            raise Refusal(Code.INTERNAL, f"task {task.id} is stored, but cannot be read now: {error}") from None

    async def _shown(
        self, asked: Asked, task: Task, most: int | None, *, has_asked: bool = True, with_artifacts: bool = True
    ) -> messages.Task:
        task = await self._tasks.whole(task) if with_artifacts or most != 0 or task.error else task
        view = View(task, await self._gateway.questions.latest_of(task) if has_asked else NO_QUESTIONS)
        artifacts = None
        if with_artifacts and task.ended:
            artifacts = [*view.answer(), *await self._findings(asked.caller, task, view)]
        elif with_artifacts:
            artifacts = (await SoFar.read(self._gateway, task, None)).artifacts
        return view.task(artifacts, view.history(self._base_url(asked), most))

    async def _ending(self, caller: Caller, task_id: str) -> tuple[View, list[Artifact]]:
        view = View(task := await self._tasks.whole(await self._tasks.get(caller, task_id)))
        return view, await self._findings(caller, task, view)

    async def _findings(self, caller: Caller, task: Task, view: View) -> list[Artifact]:
        diff = None
        if task.checkpoint:
            with suppress(Refusal):  # its result stands without
                diff = await self._gateway.reviews.diff(
                    caller, task.winner_session or task.session, task.winner or task.id, None
                )
        return view.findings(diff)

    async def _list(self, asked: Asked, params: Listing) -> dict[str, object]:
        state = messages.state_named(params.status) if params.status else None
        if params.status and state is None:
            raise Refusal(Code.INVALID_MESSAGE, f"status: there is no state {params.status!r:.100}")
        wanted = changes.Wanted(limit=params.page_size or _PAGE_SIZE, **_FILTERS.get(state, {"states": ()}))
        if params.context_id:
            check_ids(self._gateway.config.limits.id_chars, contextId=params.context_id)
            wanted = replace(wanted, session=params.context_id)
        if params.status_timestamp_after:
            since = convert(params.status_timestamp_after, datetime, "statusTimestampAfter")
            wanted = replace(wanted, since=since.replace(tzinfo=since.tzinfo or UTC).timestamp())
        if params.page_token:
            wanted = replace(wanted, before=convert(params.page_token.split("_"), tuple[float, Position], "pageToken"))
        found, listed = await self._tasks.by_last_change(asked.caller, wanted), []
        for task, at in found.tasks:
            shown = await self._shown(asked, task, params.history_length, with_artifacts=bool(params.include_artifacts))
            shown.status.timestamp = messages.timestamp(datetime.fromtimestamp(at, UTC))
            listed.append(shown)
        token = "_".join(map(repr, found.next or ()))
        return {"tasks": listed, "pageSize": wanted.limit, "totalSize": found.total, "nextPageToken": token}

    async def _push_configs(self, asked: Asked, params: PushConfig | AboutPush) -> object:
        self._check_pushes()
        task, pushes = await self._tasks.get(asked.caller, params.task_id or ""), self._gateway.push_targets
        if isinstance(params, PushConfig):
            await pushes.put(task, target := pushing.target_for(params, asked.version))
            return pushing.config_for(target, task.id)
        if asked.operation is Operation.DELETE_PUSH:
            await pushes.remove(task, params.id or "")
            return None if asked.version == "0.3" else {}
        configs = [pushing.config_for(one, task.id) for one in await pushes.of(task)]
        if asked.operation is Operation.LIST_PUSHES:
            return configs if asked.version == "0.3" else {"configs": configs, "nextPageToken": ""}
        if config := next(
            (one for one in configs if one.id == params.id or (params.id is None and asked.version == "0.3")), None
        ):
            return config
        raise Refusal(Code.TASK_NOT_FOUND, "this task has no such push config")

    def _check_pushes(self) -> None:
        if not self._gateway.config.gateway.push_hosts:
            raise A2aError(
                Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "pushes are off, as gateway.push_hosts lists no host"
            )

    def _base_url(self, asked: Asked) -> str:
        return base_url(asked.request, self._gateway.config.gateway)


def _how(send: Send) -> Configuration:
    return send.configuration or Configuration()
