"""An agent's requests to a person: settled by the delegate's rules where they can be, and otherwise asked."""

from typing import Any

from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp.prompt import Prompt
from gateway.model.events import Kind
from gateway.model.questions import Answer, Ask, Option
from protocol.acp import messages

PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"
# The answer to each when the turn is being cancelled, or there is none.
CANCELLED = {PERMISSION: messages.permission_outcome(None), ELICITATION: {"action": "cancel"}}


def read_permission(params: dict[str, Any], prompt: Prompt) -> Ask:
    call = params["toolCall"] if isinstance(params.get("toolCall"), dict) else {}
    tool = prompt.take_tool_call(Kind.TOOL_CALL_UPDATE, call)  # the request may leave out what the call already said
    return Ask(
        kind="permission",
        text=tool.title or f"use a tool of kind {tool.kind}",
        tool_call={name: getattr(tool, name) for name in ("id", "title", "kind", "input", "content", "locations")},
        options=[Option(option.option_id, option.name, option.kind) for option in messages.permission_options(params)],
    )


async def permit(ask: Ask, prompt: Prompt, settings: AcpDelegateSettings, has_tools: bool) -> dict[str, Any]:
    assert ask.tool_call
    # Nobody should have to permit being asked a question: a tool that we gave is already allowed.
    ours = has_tools and ask.tool_call["id"] in prompt.calls_to_us
    rule = "allow" if ours else settings.permission_for(ask.tool_call["kind"])
    # "Always" would reach past this tool kind, so only a blanket "allow" may fall back on it.
    allowing = ("allow_once", "allow_always") if settings.permissions == "allow" else ("allow_once",)
    if rule == "ask":
        answer = await prompt.reporter.ask(ask)
    elif rule == "allow" and (option := ask.option_of_kind(*allowing)) is not None:
        answer = Answer("allow", option)
    else:
        answer = ask.denial
        why = "by this delegate's permissions" if rule == "deny" else "as the agent offered no way to allow it once"
        prompt.reporter.warn("PERMISSION_DENIED", f"{ask.text!r:.200} was denied {why}")
    prompt.denied |= answer.decision == "deny"
    decided = {"tool_call": ask.tool_call["id"], "rule": rule, "decision": answer.decision, "option": answer.option}
    prompt.reporter.emit(Kind.PERMISSION, decided)
    return messages.permission_outcome(answer.option)


async def elicit(params: dict[str, Any], prompt: Prompt) -> dict[str, Any]:
    if not isinstance(schema := params.get("requestedSchema"), dict):
        prompt.reporter.warn("QUESTION_DECLINED", "the agent asked for input in a way that is not a form")
        return {"action": "decline"}
    answer = await prompt.reporter.ask(Ask(kind="input", text=str(params.get("message", "")), schema=schema))
    prompt.denied |= answer.decision == "deny"
    return {"action": "decline"} if answer.decision == "deny" else {"action": "accept", "content": answer.values}
