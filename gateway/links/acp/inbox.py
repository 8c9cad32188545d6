"""All that an agent sends. Each message goes to the prompt that it belongs to: the present one, or an earlier."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import structlog
from msgspec.structs import asdict

from gateway.agents.agent import Agent, Cause
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp import questions
from gateway.links.acp.connection import Connection
from gateway.links.acp.meter import Meter
from gateway.links.acp.prompt import Prompt
from gateway.links.acp.setup import Setup
from gateway.links.acp.updates import CHUNKS, Updates
from gateway.links.link import Afterwork
from gateway.model.codes import Code
from gateway.model.events import Kind
from gateway.model.usage import Usage
from protocol.acp import jsonrpc

log = structlog.get_logger()

_EARLIER_PROMPTS = 20


class Earlier(NamedTuple):
    updates: Updates
    afterwork: Afterwork


class Inbox:
    def __init__(
        self,
        connection: Connection,
        setup: Setup,
        limits: Limits,
        settings: Callable[[], AcpDelegateSettings],
        on_afterwork: Callable[[Afterwork | None, Usage | None], None],
    ) -> None:
        """`on_afterwork` hears of each thing that the agent does between prompts, with what that has used."""
        self.requests = questions.Requests(connection, partial(on_afterwork, None, None))
        self.agent = Agent()
        self.meter = Meter("turn", Usage())
        self._connection = connection
        self._setup = setup
        self._limits = limits
        self._settings = settings
        self._on_afterwork = on_afterwork
        self._session = ""
        self._has_tools = False
        self._prompt: Prompt | None = None
        self._earlier: list[Earlier] = []  # the last, and those with a call still running

    @property
    def is_at_work(self) -> bool:
        return self.agent.has_jobs or bool(self.requests) or any(one.updates.open_calls() for one in self._earlier)

    @property
    def last_afterwork(self) -> Afterwork | None:
        return self._earlier[-1].afterwork if self._earlier else None

    def follow(self, agent: Agent) -> None:
        self.agent = agent

    def begin_session(self, session: str, totals: Usage, has_tools: bool) -> None:
        self._session, self._has_tools = session, has_tools
        self.meter = Meter(self._settings().token_reports or self.agent.token_reports, totals)

    def begin_turn(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self.agent.begin_turn()

    def end_turn(self, prompt: Prompt, has_ended_well: bool) -> None:
        afterwork = prompt.reporter.afterwork()
        if has_ended_well and self.agent.has_jobs:
            self.requests.carry_over(prompt.reporter, afterwork)
        self.requests.cancel_all(prompt.reporter)
        prompt.updates.end_turn(afterwork, has_ended_well)
        running = [one for one in self._earlier if one.updates.open_calls()]
        self._prompt, self._earlier = None, [*running, Earlier(prompt.updates, afterwork)][-_EARLIER_PROMPTS:]

    def take(self, number: int, message: jsonrpc.Call | jsonrpc.Noise, size: int) -> None:
        if isinstance(message, jsonrpc.Noise):
            return self._take_noise(number, message, size)
        method, params, prompt = message.method, message.params, self._prompt
        is_own = not self._session or params.get("sessionId", self._session) == self._session
        was_retrying = self.agent.retrying
        sign = self.agent.read(method, params) if is_own else None
        update = params.get("update") if method == "session/update" else None
        if not isinstance(update, dict):
            update = None
        earlier = self._earlier_for(update, params) if self._earlier else None
        updates = earlier.updates if earlier else prompt.updates if prompt else None
        if prompt and not earlier and update is not None and self.agent.is_background(update):
            updates = None  # it follows a prompt of an earlier gateway's, and must not reach this task
        if updates and not self._count(updates, number, size):
            return None
        if updates and sign:
            updates.take_sign(sign)
        if update is not None:
            subagent = self.agent.subagent_of(update) if is_own else str(params.get("sessionId"))
            if updates:
                updates.take(update, message.line, subagent)
            if is_own and ("_meta" in update or str(update.get("sessionUpdate")) not in CHUNKS):
                self._take_facts(update)
        elif method == "$/cancel_request":
            self.requests.cancel(params.get("requestId"))
        elif message.id is not None:
            self._take_request(f"line {number}", message, updates, None if is_own else str(params.get("sessionId")))
        if earlier:
            if update is not None:
                earlier.afterwork.keep_raw(update, size)
            self._on_afterwork(earlier.afterwork, None if prompt else self.meter.end_turn([]))
        elif prompt and self.agent.retrying is not was_retrying:
            self._tell_of_retry(prompt)
        return None

    def _earlier_for(self, update: dict[str, Any] | None, params: dict[str, Any]) -> Earlier | None:
        """None if it belongs to the prompt that is out."""
        prompt = self._prompt
        if update is not None and not (prompt and prompt.updates.owns(update)):
            for one in reversed(self._earlier):
                if one.updates.owns(update):
                    return one
        return self._earlier[-1] if not prompt or self.agent.is_background(update or params) else None

    def _count(self, updates: Updates, number: int, size: int) -> bool:
        prompt = self._prompt
        if prompt and updates is prompt.updates:
            prompt.heard()
            updates.at_line(size, number <= prompt.stored_lines)
        else:
            updates.at_line(size, False)
        if updates.size > (limit := self._limits.output_bytes):
            self._connection.end(Code.TOO_LARGE, f"wrote more than {limit} bytes (limits.output_bytes)")
        return not self._connection.ended

    def _take_noise(self, number: int, noise: jsonrpc.Noise, size: int) -> None:
        if not noise.is_damaged:
            log.debug("agent_noise", delegate=self._settings().name, bytes=size)
        elif (prompt := self._prompt) and self._count(prompt.updates, number, size):
            prompt.updates.warn("MESSAGE_UNREADABLE", "a message of the agent could not be read, and is missing")

    def _take_facts(self, update: dict[str, Any]) -> None:
        self._setup.note(update)
        prompt = self._prompt
        self.meter.note(update, replayed=not (prompt or self._earlier))
        if prompt and (used := self.meter.so_far) and used != prompt.reporter.turn.usage:
            prompt.updates.emit(Kind.USAGE, asdict(used))

    def _take_request(self, key: str, call: jsonrpc.Call, updates: Updates | None, subagent: str | None) -> None:
        if call.method not in questions.CANCELLED:
            return self._connection.write(jsonrpc.method_not_found(call), key)
        prompt = self._prompt
        if updates is None or (prompt and prompt.stopped_for):
            return self._connection.write(jsonrpc.result(call, questions.CANCELLED[call.method]), key)
        settle: questions.Settle = partial(questions.elicit, call.params)
        if call.method == questions.PERMISSION:
            # The request may leave out what its call has said already.
            about = call.params["toolCall"] if isinstance(call.params.get("toolCall"), dict) else {}
            subagent = subagent or self.agent.subagent_of(about)
            tracked = updates.take_tool_call(Kind.TOOL_CALL_UPDATE, about, len(call.line), subagent)
            ask = questions.read_permission(call.params, tracked, self.agent)
            decided = prompt.reporter.turn.decided[tracked.call.id] if prompt and updates.is_replaying else 0
            is_logged = tracked.count_request() <= decided
            settle = partial(questions.permit, ask, self._settings(), self._has_tools and tracked.is_ours, is_logged)
        if prompt and key in prompt.answered:
            return updates.sink.withdraw(key)  # it is open only in a store that was restored from a backup
        return self.requests.start(key, call, settle, updates.sink)

    def _tell_of_retry(self, prompt: Prompt) -> None:
        if (retrying := self.agent.retrying) and retrying.cause is not Cause.OTHER:
            why = "has reached a limit" if retrying.cause is Cause.LIMIT else "was refused"
            prompt.updates.emit(
                Kind.PROGRESS, {"progress": None, "message": f"the model call {why}, and will be retried"}
            )
        if self.agent.gave_up:
            prompt.wake()
