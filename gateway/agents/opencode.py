"""opencode. Much of what it needs is done by `opencode_plugin.js`, which runs inside it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Raw

from gateway.agents.agent import NETWORK_VARIABLES, Agent, Cause, Diagnosis, Sign, State, by_status, folder_in
from gateway.model.questions import Reach
from protocol import jsontext
from protocol.acp.jsonrpc import RpcError

_PLUGIN = Path(__file__).with_name("opencode_plugin.js")
_PERMISSION, _CONFIG = "OPENCODE_PERMISSION", "OPENCODE_CONFIG_CONTENT"
# Under the tools' own names these would replace the user's rules. The plugin takes them out again, and restates the
# user's rules with "ask" for "allow". If it fails to load, they still make opencode ask.
_ASK = {"edit*": "ask", "bash*": "ask", "webfetch*": "ask"}
# Before it loads any plugin it waits for an npm install that ours does not need, for minutes if the registry is out
# of reach. The plugin keeps these from the agent's commands.
_IMPATIENT_NPM = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "15000"}
_PROVIDERS = {
    "ANTHROPIC": "api.anthropic.com",
    "OPENAI": "api.openai.com",
    "OPENROUTER": "openrouter.ai",
    "GEMINI": "generativelanguage.googleapis.com",
    "GOOGLE_GENERATIVE_AI": "generativelanguage.googleapis.com",
    "GROQ": "api.groq.com",
    "MISTRAL": "api.mistral.ai",
    "DEEPSEEK": "api.deepseek.com",
    "XAI": "api.x.ai",
}
_LONG_WAIT_SECS = 120


class Opencode(Agent):
    name = "opencode"
    command = ("opencode", "acp")
    package = "opencode-ai"
    reported_name = "opencode"
    login = "log in with `opencode auth login`"
    keys = ("OPENCODE_API_KEY", *(f"{provider}_API_KEY" for provider in _PROVIDERS))
    asks_by = f"{_PERMISSION} and a plugin"
    token_reports = "last_call"
    settle_secs = 0
    marks_retries = True
    compact_command = "/compact"
    hidden_commands = ("compact",)
    swallows_unknown_commands = True
    reaches: ClassVar[dict[str, Reach]] = {"always": "session"}
    settings_files = ("opencode.json", "opencode.jsonc")
    project_settings = (".opencode", *settings_files)
    installs_into = ".opencode"

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        own = ("AUTH_CONTENT", "CONFIG*", "PERMISSION", "DB", "MODELS_*", "DISABLE_*")
        folders = (f"XDG_{kind}_HOME" for kind in ("DATA", "CONFIG", "CACHE", "STATE"))
        return (*cls.keys, *(f"OPENCODE_{name}" for name in own), *folders, *NETWORK_VARIABLES)

    @classmethod
    def environment(cls, given: Mapping[str, str], configured: Collection[str]) -> dict[str, str]:
        """The user's own values are added to. One that is not a JSON object is left for opencode to judge."""
        added = {name: value for name, value in _IMPATIENT_NPM.items() if name not in given}
        if isinstance(config := _json_in(given, _CONFIG), dict) and isinstance(own := config.get("plugin", []), list):
            added[_CONFIG] = jsontext.encode(config | {"plugin": [*own, _PLUGIN.as_uri()]}).decode()
        if _PERMISSION not in configured:  # or the operator has chosen what it asks about
            rules = _json_in(given, _PERMISSION)
            rules = rules if isinstance(rules, dict) else {"*": rules} if isinstance(rules, str) else {}
            added[_PERMISSION] = jsontext.encode(rules | _ASK).decode()
        return added

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Its logins are in a file, so any of its usual providers may be in use."""
        own = ("opencode.ai", "api.opencode.ai", "models.opencode.ai", "models.dev")
        return *own, *_PROVIDERS.values(), "auth.openai.com", "chatgpt.com", "api.githubcopilot.com"

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        data = folder_in(environment, "XDG_DATA_HOME", ".local/share") / "opencode"
        config = folder_in(environment, "XDG_CONFIG_HOME", ".config") / "opencode"
        return State(data, logins=("auth.json", "mcp-auth.json")), State(config, ("*",))

    def __init__(self) -> None:
        super().__init__()
        self._has_plugin = False
        self._status: object = None

    @property
    def doubt(self) -> str | None:
        if self._has_plugin:
            return None
        return (
            "it did not load the gateway's plugin, so it asks about what its own settings deny; "
            f"start it without --pure, and with plain JSON in any {_CONFIG}"
        )

    def begin_turn(self) -> None:
        super().begin_turn()
        self._status = None

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        match method:
            case "_ldp_gateway/loaded":
                self._has_plugin = True
            case "_ldp_gateway/error":
                self._status = params.get("status")
            case "_ldp_gateway/retry":
                # Its own first pause is seconds, so a long one is the provider's Retry-After.
                secs, is_first = params.get("secs"), params.get("attempt") == 1
                self.gave_up = is_first and isinstance(secs, int | float) and secs > _LONG_WAIT_SECS
                said = str(params.get("message"))[:500]
                self.retrying = (
                    Diagnosis(Cause.LIMIT, said, resets_in_secs=secs) if self.gave_up else Diagnosis(Cause.OTHER, said)
                )
                return Sign.RETRY
            case "session/update" if not self.gave_up:
                self.retrying = None
        return None

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        if error and jsontext.dig(error.data, "errorName") == "ContextOverflowError":
            return Diagnosis(Cause.CONTEXT_FULL)
        if error and isinstance(self._status, int):
            return by_status(self._status) or Diagnosis(Cause.OTHER)
        return super().diagnose(error)


def _json_in(environment: Mapping[str, str], name: str) -> object:
    return jsontext.loose(Raw((environment.get(name) or "{}").encode(errors="replace")))
