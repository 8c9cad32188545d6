"""The parts of ACP messages that we act on, read tolerantly."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from protocol.jsontext import dig, salvage

PROTOCOL_VERSION = 1
TOOL_SERVER = "ldp_gateway"  # the name of our MCP server in an agent's session
AUTH_REQUIRED = -32000
TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")

_Tokens = Annotated[int, Meta(ge=0, le=2**40)] | None


class AgentInfo(Struct, frozen=True):
    name: str = ""
    version: str = ""


class PermissionOption(Struct, frozen=True, rename="camel"):
    option_id: str = ""
    name: str = ""
    kind: str = ""


class TokenUsage(Struct, frozen=True, rename="camel"):
    input_tokens: _Tokens = None
    output_tokens: _Tokens = None
    cached_read_tokens: _Tokens = None
    total_tokens: _Tokens = None


class Cost(Struct, frozen=True):
    amount: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    currency: str = "USD"


def initialize(name: str, version: str, more_capabilities: dict[str, Any]) -> dict[str, Any]:
    return {
        "protocolVersion": PROTOCOL_VERSION,
        "clientInfo": {"name": name, "version": version},
        # Without `notices`, agents put their warnings into the answer's text.
        "clientCapabilities": {"session": {"notices": {}}, "elicitation": {"form": {}}, **more_capabilities},
    }


def reopen_methods(initialized: object) -> list[str]:
    """How the agent can reopen a session; resume comes first because it replays nothing."""
    offers = {
        "session/resume": dig(initialized, "agentCapabilities", "sessionCapabilities", "resume") is not None,
        "session/load": dig(initialized, "agentCapabilities", "loadSession") is True,
    }
    return [method for method, offered in offers.items() if offered]


def objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def permission_options(params: object) -> list[PermissionOption]:
    return [salvage(PermissionOption, option) for option in objects(dig(params, "options"))]


def permission_outcome(option_id: str | None) -> dict[str, Any]:
    if option_id is None:
        return {"outcome": {"outcome": "cancelled"}}
    return {"outcome": {"outcome": "selected", "optionId": option_id}}
