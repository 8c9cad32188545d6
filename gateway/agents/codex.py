"""codex-acp, the adapter for OpenAI's Codex."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, ClassVar

from msgspec.structs import replace

from gateway.agents.agent import (
    NETWORK_VARIABLES,
    USUAL_SETTINGS,
    Agent,
    Cause,
    Diagnosis,
    Sign,
    State,
    by_status,
    folder_in,
    text_at,
)
from gateway.model.questions import Reach
from protocol.acp.jsonrpc import RpcError
from protocol.jsontext import dig

_BY_INFO = {
    "usageLimitExceeded": Cause.LIMIT,
    "rateLimitExceeded": Cause.LIMIT,
    "unauthorized": Cause.LOGIN,
    "contextWindowExceeded": Cause.CONTEXT_FULL,
}
_ENGINE_EXITED = 1001


class Codex(Agent):
    name = "codex"
    command = ("codex-acp",)
    package = "@agentclientprotocol/codex-acp"
    reported_name = "codex-acp"
    login = "log in with `codex-acp cli login`"
    after_new_key = " and run `codex-acp cli logout`, as it has stored the key that it first used"
    keys = ("CODEX_API_KEY", "OPENAI_API_KEY")
    mode = "read-only"
    capabilities: ClassVar[dict[str, Any]] = {"subagents": {}}  # or their calls are never announced or ended
    settle_secs = 0
    marks_retries = True
    compact_command = "/compact"
    mode_like_option = "collaboration_mode"
    denial_ends_turn = True
    reaches: ClassVar[dict[str, Reach]] = {
        **dict.fromkeys(("allow_for_session", "allow_permissions_session", "allow_session"), "session"),
        **dict.fromkeys(("accept_execpolicy_amendment", "apply_network_policy_amendment", "allow_always"), "user"),
    }
    project_settings = (".codex",)
    unneeded_hosts = ("ab.chatgpt.com", "*.sentry.io")

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        own = ("HOME", "SQLITE_HOME", "ACCESS_TOKEN", "CA_CERTIFICATE", "PATH", "CONFIG")
        provider = ("OPENAI_BASE_URL", "OPENAI_ORGANIZATION", "OPENAI_PROJECT", "MODEL_PROVIDER")
        return (*cls.keys, *(f"CODEX_{name}" for name in own), *provider, *NETWORK_VARIABLES)

    @classmethod
    def environment(cls, given: Mapping[str, str], configured: Collection[str]) -> dict[str, str]:
        return {"NO_BROWSER": "1"}

    @classmethod
    def auth_method(cls, environment: Mapping[str, str]) -> str | None:
        return "api-key" if any(map(environment.get, cls.keys)) else None

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        return "api.openai.com", "auth.openai.com", "chatgpt.com"

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        settings = (*USUAL_SETTINGS, "*.toml", "hooks.json", "prompts", "plugins")
        return (State(folder_in(environment, "CODEX_HOME", ".codex"), settings, ("auth.json", ".credentials.json")),)

    def __init__(self) -> None:
        super().__init__()
        self._failure: Diagnosis | None = None
        self._own_words = ""  # the model's text always has a message id, and the adapter's has none

    def begin_turn(self) -> None:
        super().begin_turn()
        self._failure, self._own_words = None, ""

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        update = params.get("update")
        kind = dig(update, "sessionUpdate")
        if kind == "agent_message_chunk" and dig(update, "messageId") is None:
            self._own_words = (text_at(update, "content", "text") or "").strip()[:1000]
        elif kind in ("agent_message_chunk", "agent_thought_chunk", "tool_call"):
            self.retrying = None
        if not (marks := dig(update, "_meta", "codex")):
            return None
        if dig(marks, "threadStatus", "type") == "systemError":
            self._failure = self._failure or Diagnosis(Cause.OTHER)
        if error := dig(marks, "error"):
            found = _by_info(dig(error, "codexErrorInfo")) or Diagnosis(Cause.OTHER)
            if dig(error, "willRetry") is True:
                self.retrying = found
                return Sign.RETRY_AS_NEW_MESSAGE
            self._failure = found
        return None

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        if error is None:
            return self._failure and replace(self._untyped_failure(self._failure), said=self._own_words)
        if error.code == _ENGINE_EXITED:
            return Diagnosis(Cause.ENGINE_DIED)
        if (info := dig(error.data, "codexErrorInfo")) is None:
            return super().diagnose(error)
        found = _by_info(info) or Diagnosis(Cause.OTHER)
        return replace(found, resets_at=_reset_in(text_at(error.data, "message") or ""))

    def outlives_turn(self, tool_kind: str) -> bool:
        return tool_kind == "execute"

    def output_delta(self, call: dict[str, Any]) -> str | None:
        return text_at(call, "_meta", "terminal_output_delta", "data")

    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        return text_at(call, "rawInput", "server") if dig(call, "_meta", "is_mcp_tool_call") is True else None

    def _untyped_failure(self, failure: Diagnosis) -> Diagnosis:
        """Most failures end as `end_turn`, with no kind. The retries before one have the provider's status."""
        if failure.cause is not Cause.OTHER:
            return failure
        if self._own_words.startswith(phrase := "Codex ran out of room in the model's context window"):
            return Diagnosis(Cause.CONTEXT_FULL, phrase=phrase)
        return self.retrying or failure


def _by_info(info: object) -> Diagnosis | None:
    """It is a name, or an object with one member that has the provider's status."""
    if isinstance(info, dict):
        return by_status(dig(next(iter(info.values()), None), "httpStatusCode"))
    return Diagnosis(cause) if (cause := _BY_INFO.get(str(info))) else None


def _reset_in(message: str) -> float | None:
    """A reset later today is stated only in words, in local time."""
    if not (found := re.search(r"[Tt]ry again at (1[0-2]|[1-9]):([0-5]\d) ([AP])M", message)):
        return None
    hour = int(found[1]) % 12 + 12 * (found[3] == "P")
    today = datetime.now().astimezone().replace(hour=hour, minute=int(found[2]), second=0)
    return (today + timedelta(minutes=1)).timestamp()
