"""An agent's requests to a person: settled by the delegate's rules where they can be, and otherwise asked."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from functools import partial
from typing import Any, NamedTuple

from gateway.agents.agent import Agent
from gateway.background import Background
from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp import rules
from gateway.links.acp.connection import Connection
from gateway.links.acp.tool_calls import Tracked
from gateway.links.link import Sink
from gateway.model.questions import NETWORK, Answer, Ask, Option
from protocol.acp import jsonrpc, messages
from protocol.jsontext import dig

PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"
# The answer to each when the turn is being cancelled, or there has been none.
CANCELLED = {PERMISSION: messages.permission_outcome(None), ELICITATION: {"action": "cancel"}}

Settle = Callable[[Sink, str], Coroutine[Any, Any, dict[str, Any]]]  # given where to ask, and the request's key


class _Open(NamedTuple):
    line: int
    call: jsonrpc.Call
    settle: Settle
    sink: Sink
    work: asyncio.Task[dict[str, Any]]


class Requests:
    """Those that the agent is waiting on, by their keys."""

    def __init__(self, connection: Connection, on_answered: Callable[[], None]) -> None:
        self._connection = connection
        self._on_answered = on_answered
        self._open: dict[str, _Open] = {}
        self._background = Background()

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def first_line(self) -> int | None:
        """Of the oldest."""
        return min((one.line for one in self._open.values()), default=None)

    @property
    def asks_to_switch_mode(self) -> bool:
        return any(dig(one.call.params, "toolCall", "kind") == "switch_mode" for one in self._open.values())

    def start(self, key: str, line: int, call: jsonrpc.Call, settle: Settle, sink: Sink) -> None:
        work = self._background.start(settle(sink, key))
        self._open[key] = _Open(line, call, settle, sink, work)
        work.add_done_callback(partial(self._reply, key))

    def cancel(self, request_id: object) -> None:
        for key, one in list(self._open.items()):
            if str(one.call.id) == str(request_id):
                one.work.cancel()
                one.sink.withdraw(key)

    def cancel_all(self, of: Sink | None = None) -> None:
        for one in self._open.values():
            if of is None or one.sink is of:
                one.work.cancel()

    def carry_over(self, before: Sink, after: Sink) -> None:
        """Ask again what a job asked during the turn, as the task's questions close with it."""
        for key, one in list(self._open.items()):
            if one.sink is before and one.work.cancel():
                self.start(f"{key}/later", one.line, self._open.pop(key).call, one.settle, after)

    def _reply(self, key: str, work: asyncio.Task[dict[str, Any]]) -> None:
        if one := self._open.pop(key, None):
            answer = CANCELLED[one.call.method] if work.cancelled() or work.exception() else work.result()
            self._connection.write(jsonrpc.result(one.call, answer), key)
            self._on_answered()


def read_permission(params: dict[str, Any], tracked: Tracked, agent: Agent, barred_modes: Collection[str]) -> Ask:
    """Answers are left out that would put it in a mode which callers may not choose."""
    tool = tracked.call
    barred = barred_modes if tool.kind == "switch_mode" else ()
    return Ask(
        kind="permission",
        text=tool.title or f"use a tool of kind {tool.kind}",
        tool_call={name: getattr(tool, name) for name in ("id", "title", "kind", "input", "content", "locations")}
        | ({"kind": "other"} if tool.kind == NETWORK else {}),  # only a sandbox asks for a host
        options=[
            Option(
                one.option_id,
                one.name,
                one.kind,
                agent.reach_of(one.option_id, tool.kind) if one.kind.endswith("_always") else None,
            )
            for one in messages.permission_options(params)
            if not (one.kind.startswith("allow") and agent.mode_switches.get(one.option_id, one.option_id) in barred)
        ],
    )


async def permit(
    ask: Ask, settings: AcpDelegateSettings, folder: str | None, is_ours: bool, is_logged: bool, sink: Sink, key: str
) -> dict[str, Any]:
    return messages.permission_outcome((await decide(ask, settings, folder, is_ours, is_logged, sink, key)).option)


async def decide(
    ask: Ask, settings: AcpDelegateSettings, folder: str | None, is_ours: bool, is_logged: bool, sink: Sink, key: str
) -> Answer:
    """`is_logged` if an earlier gateway stored the decision, and died before it told the agent."""
    assert ask.tool_call
    rule, name = settings.permission_for(ask.tool_call["kind"]), None
    if is_ours:  # nobody should have to permit being asked a question
        rule = "allow"
    elif settings.rules and (
        found := await asyncio.to_thread(rules.first_match, settings.rules, ask.tool_call, folder)
    ):
        rule, name = found[1].decision, rules.name_of(settings.name, *found)
    if rule == "allow" and not is_ours and rules.may_be_blind(settings.rules, ask.tool_call):
        rule, name = "ask", None
    # "Always" would reach past this tool kind, so only a blanket "allow" may fall back on it.
    is_blanket = settings.permissions == "allow" and not settings.rules
    option = ask.option_of_kind(*(("allow_once", "allow_always") if is_blanket else ("allow_once",)))
    if rule == "ask" or (name and rule == "allow" and option is None):
        answer, name = await sink.ask(ask, key)
    elif rule == "allow" and option is not None:
        answer = Answer("allow", option)
    else:
        answer, by = ask.denial, name or "this delegate's permissions"
        why = f"by {by}" if rule == "deny" else "as the agent offered no way to allow it once"
        if not is_logged:
            sink.warn("PERMISSION_DENIED", f"{ask.text!r:.200} was denied {why}")
    if not is_logged:
        decided = {"tool_call": ask.tool_call["id"], "rule": rule, "decision": answer.decision, "option": answer.option}
        sink.decided(ask, decided | ({"reach": reach} if (reach := ask.reach_of(answer)) else {}), name)
        await sink.flush()  # before the agent is told. A failing store does not hold the turn up, and gets it later
    return answer


async def elicit(params: dict[str, Any], sink: Sink, key: str) -> dict[str, Any]:
    if not isinstance(schema := params.get("requestedSchema"), dict):
        sink.warn("QUESTION_DECLINED", "the agent asked for input in a way that is not a form")
        return {"action": "decline"}
    answer, _ = await sink.ask(Ask(kind="input", text=str(params.get("message", "")), schema=schema), key)
    return {"action": "decline"} if answer.decision == "deny" else {"action": "accept", "content": answer.values}
