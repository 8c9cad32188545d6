"""All that an agent sends. Each message goes to the prompt that it belongs to: the present one, or an earlier."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import asdict

from gateway.agents.agent import Agent, Cause, Sign
from gateway.config.schema import AcpDelegateSettings, Limits
from gateway.links.acp import chooser, options, questions
from gateway.links.acp.connection import Connection
from gateway.links.acp.meter import Meter
from gateway.links.acp.prompt import Prompt
from gateway.links.acp.setup import Setup
from gateway.links.acp.steering import Offers
from gateway.links.acp.updates import CHUNKS, Updates
from gateway.links.link import Afterwork, Sink
from gateway.model.codes import Code
from gateway.model.events import Kind
from gateway.model.options import MODE
from gateway.model.turn import ToolCall
from gateway.model.usage import Usage
from protocol.acp import jsonrpc

_EARLIER_PROMPTS = 20
_WORK = (*CHUNKS, "tool_call", "tool_call_update")


class Earlier(NamedTuple):
    updates: Updates
    afterwork: Afterwork


class Receiver:
    def __init__(
        self,
        connection: Connection,
        setup: Setup,
        limits: Limits,
        settings: Callable[[], AcpDelegateSettings],
        on_work: Callable[[], None],
        on_spent: Callable[[Afterwork, Usage], None],
    ) -> None:
        """`on_work` hears of each sign that it works by itself or has stopped to, and `on_spent` of what that used."""
        self.requests = questions.Requests(connection, on_work)
        self.offers = Offers()
        self.folder: str | None = None  # in which the agent works
        self.agent = Agent()
        self.meter = Meter("turn", Usage())
        self._connection = connection
        self._setup = setup
        self._limits = limits
        self._settings = settings
        self._on_work = on_work
        self._on_spent = on_spent
        self._session = ""
        self._has_tools = False
        self._idle_noise_bytes = 0  # since the last turn
        self._prompt: Prompt | None = None
        self._earlier: list[Earlier] = []  # the last, and those with a call still running
        self._inherited: dict[str, bool] = {}  # the calls of turns before a restart, and whether each still runs

    @property
    def is_at_work(self) -> bool:
        return self.has_jobs or bool(self.requests)

    @property
    def has_jobs(self) -> bool:
        return self.agent.has_jobs or bool(self.running_calls())

    def running_calls(self) -> list[str]:
        """Those of earlier turns."""
        return [id for one in self._earlier for id in one.updates.running_calls()]

    @property
    def last_afterwork(self) -> Afterwork | None:
        return self._earlier[-1].afterwork if self._earlier else None

    @property
    def sink(self) -> Sink | None:
        """Where most of what it sends now goes."""
        return self._prompt.reporter if self._prompt else self.last_afterwork

    def follow(self, agent: Agent) -> None:
        self.agent = agent

    def begin_session(self, session: str, totals: Usage, has_tools: bool) -> None:
        self._session, self._has_tools = session, has_tools
        self.meter = Meter(self._settings().token_reports or self.agent.token_reports, totals)

    def begin_turn(self, prompt: Prompt) -> None:
        self._prompt, self._idle_noise_bytes = prompt, 0
        self._inherited = {} if self._earlier else dict.fromkeys(prompt.label.earlier_calls, True)
        self.agent.begin_turn()

    def end_turn(self, prompt: Prompt, has_ended_well: bool) -> None:
        afterwork = prompt.reporter.afterwork()
        if has_ended_well and self.agent.has_jobs:
            self.requests.carry_over(prompt.reporter, afterwork)
        self.requests.cancel_all(prompt.reporter)
        prompt.updates.end_turn(afterwork, has_ended_well)
        for id in (id for id, runs in self._inherited.items() if runs):
            prompt.updates.go_on_with(ToolCall(id, title="A job of an earlier turn"))
        running = [one for one in self._earlier if one.updates.running_calls()]
        self._prompt, self._earlier = None, [*running, Earlier(prompt.updates, afterwork)][-_EARLIER_PROMPTS:]

    def take(self, number: int, message: jsonrpc.Call | jsonrpc.Noise, size: int) -> None:
        if isinstance(message, jsonrpc.Noise):
            return self._take_noise(number, message, size)
        params, prompt, agent = message.params, self._prompt, self.agent
        is_own = not self._session or params.get("sessionId", self._session) == self._session
        was_retrying, had_jobs = agent.retrying, agent.has_jobs
        sign = agent.read(message.method, params) if is_own else None
        update = params.get("update") if message.method == "session/update" else None
        if not (update is None or isinstance(update, dict)):
            update = {"sessionUpdate": None, "update": update}
        child = None if is_own else str(params.get("sessionId"))
        if self._earlier and (earlier := self._earlier_for(update, params)):
            self._take_late(earlier, number, message, update, child, sign)
            if (
                agent.has_jobs != had_jobs
                or (update and update.get("sessionUpdate") in _WORK)
                or message.id is not None
            ):
                self._on_work()
        elif prompt is None:  # its session is being opened
            self._act(None, number, message, update, child, sign)
            if update and is_own:
                self.meter.note(update, replayed=True)
        elif not (update and self._is_of_an_earlier_gateway(update)) and self._count(prompt, number, size):
            self._act(prompt.updates, number, message, update, child, sign)
            if update and is_own and _may_hold_facts(update):
                self._meter(prompt, update)
            if agent.retrying is not was_retrying:
                self._tell_of_retry(prompt)
        return None

    def _take_late(
        self,
        earlier: Earlier,
        number: int,
        message: jsonrpc.Call,
        update: dict[str, Any] | None,
        child: str | None,
        sign: Sign | None,
    ) -> None:
        """Past limits.output_bytes it is cut, as the agent may by now be working for another task."""
        updates, limit, size = earlier.updates, self._limits.output_bytes, len(message.line)
        if updates.size <= limit < updates.size + size:
            updates.warn("PROGRESS_CUT", "what the agent sent after its turn passed limits.output_bytes")
        updates.at_line(size, False)
        if update is not None:
            earlier.afterwork.keep_raw(update, size)
            if not child and (used := self.meter.note_aside(update)):
                self._on_spent(earlier.afterwork, used)
            if updates.size > limit:
                if update.get("sessionUpdate") != "tool_call_update" or not updates.owns(update):
                    return
                if update.get("status") not in ("completed", "failed"):
                    return
                update = {name: update[name] for name in ("sessionUpdate", "toolCallId", "status")}
        self._act(updates, number, message, update, child, sign)

    def _act(
        self,
        updates: Updates | None,
        number: int,
        message: jsonrpc.Call,
        update: dict[str, Any] | None,
        child: str | None,
        sign: Sign | None,
    ) -> None:
        """`child` is the session of a subagent that has one of its own."""
        if updates and sign:
            updates.take_sign(sign)
        if update is not None:
            if updates:
                updates.take(
                    update, message.line, child or ("_meta" in update and self.agent.subagent_of(update)) or None
                )
            if not child and _may_hold_facts(update):
                self._setup.note(update)
        elif message.method == "$/cancel_request":
            self.requests.cancel(message.params.get("requestId"))
        elif message.id is not None:
            self._take_request(number, message, updates, child)

    def _is_of_an_earlier_gateway(self, update: dict[str, Any]) -> bool:
        """Afterwork of a turn before a restart. It has nowhere to go, and must not reach this task."""
        if self._earlier:
            return False
        if self._inherited and (id := str(update.get("toolCallId"))) in self._inherited:
            self._inherited[id] &= update.get("status") not in ("completed", "failed")
            return True
        return "_meta" in update and self.agent.is_background(update)

    def _earlier_for(self, update: dict[str, Any] | None, params: dict[str, Any]) -> Earlier | None:
        """None if it belongs to the prompt that is out."""
        prompt = self._prompt
        if update is not None and not (prompt and prompt.updates.owns(update)):
            for one in reversed(self._earlier):
                if one.updates.owns(update):
                    return one
        return self._earlier[-1] if not prompt or self.agent.is_background(update or params) else None

    def _count(self, prompt: Prompt, number: int, size: int) -> bool:
        prompt.heard()
        prompt.updates.at_line(size, number <= prompt.stored_lines)
        return self._is_within_limit(prompt.updates.size)

    def _is_within_limit(self, size: int) -> bool:
        if size > (limit := self._limits.output_bytes):
            self._connection.end(Code.TOO_LARGE, f"wrote more than {limit} bytes (limits.output_bytes)")
        return not self._connection.ended

    def _take_noise(self, number: int, noise: jsonrpc.Noise, size: int) -> None:
        """It is no sign of life, but it counts against the limit, with its newline."""
        if (prompt := self._prompt) is None:
            self._idle_noise_bytes += size + 1
            self._is_within_limit(self._idle_noise_bytes)
            return
        prompt.updates.at_line(size + 1, number <= prompt.stored_lines)
        if self._is_within_limit(prompt.updates.size) and noise.is_damaged:
            prompt.heard()
            prompt.updates.note_unreadable()

    def _meter(self, prompt: Prompt, update: dict[str, Any]) -> None:
        self.meter.note(update)
        if (used := self.meter.so_far) and used != prompt.reporter.turn.usage:
            prompt.updates.emit(Kind.USAGE, asdict(used))

    def _take_request(self, line: int, call: jsonrpc.Call, updates: Updates | None, subagent: str | None) -> None:
        key = f"line {line}"
        prompt = self._prompt
        if call.method == self.agent.steering_request:
            is_replay = prompt and key in prompt.answered  # whose answer would not be sent
            return None if is_replay else self._connection.write(jsonrpc.result(call, self.offers.take()), key)
        if call.method not in questions.CANCELLED:
            return self._connection.write(jsonrpc.method_not_found(call), key)
        if updates is None or (prompt and prompt.stopped_for):
            return self._connection.write(jsonrpc.result(call, questions.CANCELLED[call.method]), key)
        settle: questions.Settle = partial(questions.elicit, call.params)
        if call.method == questions.PERMISSION:
            # The request may leave out what its call has said already.
            about = call.params["toolCall"] if isinstance(call.params.get("toolCall"), dict) else {}
            subagent = subagent or self.agent.subagent_of(about)
            tracked = updates.take_tool_call(Kind.TOOL_CALL_UPDATE, about, len(call.line), subagent)
            ask = questions.read_permission(call.params, tracked, self.agent, self._barred_modes())
            decided = prompt.reporter.turn.decided[tracked.call.id] if prompt and updates.is_replaying else 0
            is_logged = tracked.count_request() <= decided
            is_ours = self._has_tools and tracked.is_ours
            settle = partial(questions.permit, ask, self._settings(), self.folder, is_ours, is_logged)
        if prompt and key in prompt.answered:
            return updates.sink.withdraw(key)  # it is open only in a store that was restored from a backup
        return self.requests.start(key, line, call, settle, updates.sink)

    def _barred_modes(self) -> set[str]:
        offered = options.find(self._setup.announced.options, MODE)
        known = {*map(str, offered.choices if offered else ()), *self.agent.mode_switches.values()}
        permitted = chooser.permitted_modes(self._settings(), type(self.agent))
        return known - set(permitted) if permitted else set()

    def _tell_of_retry(self, prompt: Prompt) -> None:
        if (retrying := self.agent.retrying) and retrying.cause is not Cause.OTHER:
            why = "has reached a limit" if retrying.cause is Cause.LIMIT else "was refused"
            prompt.updates.emit(
                Kind.PROGRESS, {"progress": None, "message": f"the model call {why}, and will be retried"}
            )
        if self.agent.gave_up:
            prompt.wake()


def _may_hold_facts(update: dict[str, Any]) -> bool:
    """About the session or its usage. Plain chunks, which come in floods, hold none."""
    return "_meta" in update or str(update.get("sessionUpdate")) not in CHUNKS
