"""claude-agent-acp, the adapter for Claude Code."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from gateway.agents.agent import (
    GOOGLE_LOGIN_HOSTS,
    NETWORK_VARIABLES,
    USUAL_SETTINGS,
    Agent,
    Cause,
    Diagnosis,
    Sign,
    State,
    by_words,
    folder_in,
    server_in,
    text_at,
)
from gateway.model.questions import Reach
from protocol.acp.jsonrpc import RpcError
from protocol.acp.messages import objects
from protocol.jsontext import dig

_BY_KIND = {
    **dict.fromkeys(("rate_limit", "billing_error", "account_on_hold"), Cause.LIMIT),
    **dict.fromkeys(("authentication_failed", "oauth_org_not_allowed", "cloud_credential_error"), Cause.LOGIN),
    **dict.fromkeys(("worker_shutdown", "transport_lost"), Cause.ENGINE_DIED),
}
_NO_SUCH_SESSION = -32002  # what the adapter answers once its engine has died between turns
_SYSTEM_MESSAGES = ("api_retry", "background_tasks_changed", "session_state_changed")
_AFTER_A_PLAN = {"default": "default", "auto": "auto", "bypass": "bypassPermissions", "accept-edits": "acceptEdits"}


class Claude(Agent):
    name = "claude"
    command = ("claude-agent-acp",)
    package = "@agentclientprotocol/claude-agent-acp"
    reported_name = "claude-agent-acp"
    login = "log in with `claude-agent-acp --cli auth login`"
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    mode = "default"
    capabilities: ClassVar[dict[str, Any]] = {"_meta": {"subagent-transcript": True}}
    # Retries, jobs and a limit's end show only in the engine's own messages, which the adapter passes on if asked.
    session_meta: ClassVar[dict[str, Any]] = {
        "claudeCode": {
            "emitRawSDKMessages": [
                *({"type": "system", "subtype": subtype} for subtype in _SYSTEM_MESSAGES),
                {"type": "rate_limit_event"},
                {"type": "result"},
            ],
            # Or, while it plans, a classifier would allow commands that nobody here is asked about.
            "options": {"settings": {"useAutoModeDuringPlan": False}},
        }
    }
    settle_secs = 0
    marks_retries = True
    compact_command = "/compact"
    mode_switches: ClassVar[dict[str, str]] = {
        f"exit-plan-{clearing}{option}": mode for clearing in ("", "clear-") for option, mode in _AFTER_A_PLAN.items()
    }
    reaches: ClassVar[dict[str, Reach]] = {
        **dict.fromkeys(("allow-with-updates", "allow-skill-exact", "allow-skill-prefix"), "project"),
    }
    project_settings = (".claude", ".mcp.json")
    unneeded_hosts = ("*.datadoghq.com", "*.sentry.io", "statsig.anthropic.com", "downloads.claude.ai")

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        own = ("OAUTH_*", "USE_*", "SKIP_*_AUTH", "CLIENT_*", "CERT_STORE", "PROXY_*", "DISABLE_NONESSENTIAL_TRAFFIC")
        names = ["ANTHROPIC_*", "CLAUDE_CONFIG_DIR", *(f"CLAUDE_CODE_{name}" for name in own)]
        names += ["DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"]
        # A cloud's credentials open far more than a model, so they go only to one that is set to use them.
        if environment.get("CLAUDE_CODE_USE_BEDROCK"):
            names += ["AWS_*"]
        if environment.get("CLAUDE_CODE_USE_VERTEX"):
            names += ["CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"]
        return (*names, *NETWORK_VARIABLES)

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        if environment.get("CLAUDE_CODE_USE_BEDROCK"):
            region = environment.get("AWS_REGION", "us-east-1")
            return tuple(f"{service}.{region}.amazonaws.com" for service in ("bedrock", "bedrock-runtime"))
        if environment.get("CLAUDE_CODE_USE_VERTEX"):
            return GOOGLE_LOGIN_HOSTS
        return "api.anthropic.com", "platform.claude.com", "claude.ai"

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        settings = (*USUAL_SETTINGS, "settings*.json", ".claude.json", "plugins", "output-styles")
        beside = () if environment.get("CLAUDE_CONFIG_DIR") else (Path(environment["HOME"], ".claude.json"),)
        return (
            State(folder_in(environment, "CLAUDE_CONFIG_DIR", ".claude"), settings, (".credentials.json",), beside),
        )

    @classmethod
    def when_confined(cls, environment: Mapping[str, str]) -> dict[str, str]:
        """Then it keeps .claude.json there too, and not in the home, which it cannot write."""
        return {"CLAUDE_CONFIG_DIR": str(cls.state(environment)[0].folder)}

    @classmethod
    def reach_of(cls, option_id: str, tool_kind: str) -> Reach:
        """Its file tools use the same id as a command, and save nothing."""
        is_for_files = option_id == "allow-with-updates" and tool_kind in ("read", "edit", "search")
        return "session" if is_for_files else super().reach_of(option_id, tool_kind)

    def __init__(self) -> None:
        super().__init__()
        self._jobs = 0
        self._follows_up = False  # on a job that has ended, in a turn of its own
        self._limit: Diagnosis | None = None
        self._terminal_reason: object = None

    @property
    def has_jobs(self) -> bool:
        return self._jobs > 0 or self._follows_up

    def begin_turn(self) -> None:
        super().begin_turn()
        self._limit, self._terminal_reason, self._follows_up = None, None, False

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        if method != "_claude/sdkMessage":
            self.retrying = None
            self._note_limit(dig(params, "update", "_meta", "_claude/rateLimit"))
            return None
        message = params.get("message")
        match dig(message, "type"), dig(message, "subtype"):
            case "rate_limit_event", _:
                self._note_limit(dig(message, "rate_limit_info"))
            case "result", _:
                self._terminal_reason = dig(message, "terminal_reason")
            case "system", "background_tasks_changed":
                before, self._jobs = self._jobs, len(objects(dig(message, "tasks")))
                self._follows_up |= self._jobs < before
            case "system", "session_state_changed" if dig(message, "state") == "idle":
                self._follows_up = False
            case "system", "api_retry":
                self.retrying = Diagnosis(_BY_KIND.get(str(dig(message, "error")), Cause.OTHER))
                return Sign.RETRY_AS_NEW_MESSAGE
        return None

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        if error is None:
            return None
        if error.code == _NO_SUCH_SESSION:
            return Diagnosis(Cause.ENGINE_WAS_DEAD)
        if self._terminal_reason == "prompt_too_long":
            return Diagnosis(Cause.CONTEXT_FULL)
        if cause := _BY_KIND.get(kind := str(dig(error.data, "errorKind"))):
            return self._limit if cause is Cause.LIMIT and self._limit else Diagnosis(cause)
        if kind in ("unknown", "invalid_request"):  # a spending cap comes as a plain 400
            return by_words(re.sub(r"^API Error: \d+ ", "", error.words)) or Diagnosis(Cause.OTHER)
        if error.data is None and error.words.startswith("The Claude Agent "):  # the adapter's words, with no code
            return Diagnosis(Cause.ENGINE_DIED)
        return Diagnosis(Cause.OTHER) if dig(error.data, "errorKind") else super().diagnose(error)

    def tokens(self, response: dict[str, Any]) -> list[object]:
        """Its `usage` leaves out subagents, compaction and side requests, all of which its cost includes."""
        by_model = objects(dig(response, "_meta", "quota", "model_usage"))
        counts = objects([model.get("token_count") for model in by_model])
        return [{"cachedReadTokens": one.get("cachedInputTokens")} | one for one in counts] or super().tokens(response)

    def subagent_of(self, update: dict[str, Any]) -> str | None:
        return text_at(update, "_meta", "claudeCode", "parentToolUseId")

    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        return server_in(dig(call, "_meta", "claudeCode", "toolName"))

    def _note_limit(self, limit: object) -> None:
        """A side request's "allowed" can follow the turn's "rejected", and so does not clear it."""
        if limit and dig(limit, "status") == "rejected":
            at = dig(limit, "resetsAt")
            self._limit = Diagnosis(Cause.LIMIT, resets_at=at if isinstance(at, int | float) else None)
