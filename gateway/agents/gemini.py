"""Google's gemini-cli."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from msgspec import Raw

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
    text_at,
)
from gateway.model.questions import Reach
from protocol.acp.jsonrpc import RpcError
from protocol.acp.messages import objects
from protocol.jsontext import dig, loose

_RESET = re.compile(r"(?:quota will reset after|Suggested retry after) (?:(\d{1,4})h)?(?:(\d{1,4})m)?(\d{1,7})[\d.]*s")


class Gemini(Agent):
    """It is never sent `authenticate`, which can delete the user's Google login and rewrites their settings."""

    name = "gemini"
    command = ("gemini", "--acp")
    package = "@google/gemini-cli"
    reported_name = "gemini-cli"
    login = "log in with `gemini`, where /auth also chooses between a login and a key"
    keys = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    mode = "default"
    settle_secs = 0
    names_messages = False
    marks_retries = True
    reaches: ClassVar[dict[str, Reach]] = {
        **dict.fromkeys(("proceed_always", "proceed_always_server", "proceed_always_tool"), "session"),
        "proceed_always_and_save": "user",
    }
    project_settings = (".gemini",)
    unneeded_hosts = ("play.googleapis.com",)

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        google = ("API_KEY", "GENAI_*", "GEMINI_BASE_URL", "VERTEX_BASE_URL", "CLOUD_*PROJECT*", "CLOUD_LOCATION")
        names = ["GEMINI_*", *(f"GOOGLE_{name}" for name in google), "CODE_ASSIST_ENDPOINT"]
        if any(map(environment.get, ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA", "GOOGLE_CLOUD_LOCATION"))):
            names += ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_ACCESS_TOKEN"]
        return (*names, *NETWORK_VARIABLES)

    @classmethod
    def environment(cls, given: Mapping[str, str], configured: Collection[str]) -> dict[str, str]:
        return {"NO_BROWSER": "1"}

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        return "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", *GOOGLE_LOGIN_HOSTS

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        own = ("settings.json", "google_accounts.json", "gemini-credentials.json", "trustedFolders.json", ".env")
        settings = (*USUAL_SETTINGS, *own, "installation_id", "extensions", "policies")
        folder = folder_in(environment, "GEMINI_CLI_HOME", "") / ".gemini"
        return (State(folder, settings, ("oauth_creds.json", "mcp-oauth-tokens.json")),)

    def __init__(self) -> None:
        super().__init__()
        self._has_voided = False  # for the retry that is under way

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        update = params.get("update")
        kind, is_retry = dig(update, "sessionUpdate"), dig(update, "_meta", "retry") is True
        if kind == "usage_update":  # it follows each model call that has gone well
            return Sign.MESSAGE_ENDED
        if kind == "agent_thought_chunk" and is_retry:
            self._has_voided = True
            return Sign.RETRY
        if kind == "agent_message_chunk" and is_retry and dig(update, "_meta", "reset") is True:
            has_voided, self._has_voided = self._has_voided, False
            return None if has_voided else Sign.RETRY
        return None

    def read_noise(self, line: bytes) -> Diagnosis | None:
        """With a Google login chosen and none stored, it waits for a code on stdin, and never answers."""
        if b"Please visit the following URL to authorize" in line:
            return Diagnosis(Cause.LOGIN, "it asks for a login in a browser")
        return None

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        """An error's code is the provider's HTTP status, and its message often the provider's whole body."""
        if error is None:
            return None
        if error.code == 429:
            hours, minutes, secs = (
                (int(part or 0) for part in found.groups()) if (found := _RESET.search(error.words)) else (0, 0, 0)
            )
            return Diagnosis(Cause.LIMIT, resets_in_secs=hours * 3600 + minutes * 60 + secs or None)
        if body := dig(loose(Raw(error.words.encode() or b"null")), "error"):
            if any(detail.get("reason") == "API_KEY_INVALID" for detail in objects(dig(body, "details"))):
                return Diagnosis(Cause.LOGIN)
            if found_in_words := by_words(text_at(body, "message") or ""):
                return found_in_words
        return super().diagnose(error)

    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        return text_at(call, "_meta", "gemini-cli", "mcp", "server_name")
