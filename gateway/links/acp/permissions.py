"""Answering an agent's requests for permission."""

from typing import Any

from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp.prompt import Prompt, tool_call_data
from gateway.model.events import Kind
from protocol.acp import messages


def decide(params: dict[str, Any], prompt: Prompt, settings: AcpDelegateSettings) -> dict[str, Any]:
    journal, options = prompt.journal, messages.permission_options(params)
    call = tool_call_data(params["toolCall"] if isinstance(params.get("toolCall"), dict) else {})
    journal.emit(Kind.TOOL_CALL_UPDATE, call)
    tool = journal.turn.tool_calls[call["id"]]  # the request may leave out what the call already said
    rule = settings.permission_for(tool.kind)
    # "Always" would reach past this tool kind, so only a blanket "allow" may fall back on it.
    allowing = ("allow_once", "allow_always") if settings.permissions == "allow" else ("allow_once",)
    option = messages.option_of_kind(options, *allowing) if rule == "allow" else None
    allowed = option is not None
    if not allowed:
        why = {
            "ask": 'permissions is "ask", and nobody can be asked',
            "deny": "this delegate's permissions deny it",
            "allow": "the agent offered no way to allow it only once",
        }
        prompt.denied = True
        journal.warn("PERMISSION_DENIED", f"permission for {tool.title or tool.kind!r:.200} was denied: {why[rule]}")
        option = messages.option_of_kind(options, "reject_once", "reject_always")
    journal.emit(Kind.PERMISSION, {"tool_call": tool.id, "decision": "allow" if allowed else "deny", "option": option})
    return messages.permission_outcome(option)
