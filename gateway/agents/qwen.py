"""qwen-code."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from gateway.agents.agent import (
    NETWORK_VARIABLES,
    USUAL_SETTINGS,
    Agent,
    Cause,
    Diagnosis,
    Sign,
    State,
    by_status,
    by_words,
    folder_in,
    server_in,
    text_at,
)
from gateway.model.questions import Reach
from protocol.acp.jsonrpc import RpcError
from protocol.jsontext import dig

_PROVIDERS = ("OPENAI", "DASHSCOPE", "BAILIAN_CODING_PLAN", "BAILIAN_TOKEN_PLAN", "MODELSCOPE", "OPENROUTER")
# It tells of a job's end at once, and again when it takes that up.
_JOB_NOTICES = ("background_task_completed", "background_notification")


class Qwen(Agent):
    """It is never sent `authenticate`, which deletes the user's Qwen login and rewrites their settings."""

    name = "qwen"
    command = ("qwen", "--acp")
    package = "@qwen-code/qwen-code"
    reported_name = "qwen-code"
    login = "log in with `qwen` and its /auth"
    keys = ("QWEN_API_KEY", *(f"{provider}_API_KEY" for provider in _PROVIDERS))
    mode = "default"
    compact_command = "/compress"
    token_reports = "chunks"
    settle_secs = 0
    names_messages = False
    denial_ends_turn = True
    steering_request = "craft/drainMidTurnQueue"
    mode_switches: ClassVar[dict[str, str]] = {"proceed_always": "auto-edit"}
    reaches: ClassVar[dict[str, Reach]] = {
        "proceed_always": "session",
        "proceed_always_project": "project",
        "proceed_always_user": "user",
    }
    project_settings = (".qwen",)
    unneeded_hosts = ("*.rum.aliyuncs.com",)

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        provider = (f"OPENAI_{name}" for name in ("BASE_URL", "MODEL", "ORG_ID", "PROJECT_ID"))
        return ("QWEN_*", *cls.keys[1:], *provider, *NETWORK_VARIABLES)

    @classmethod
    def environment(cls, given: Mapping[str, str], configured: Collection[str]) -> dict[str, str]:
        return {"NO_BROWSER": "1"}

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        regions = ("dashscope", "dashscope-intl", "dashscope-us", "coding.dashscope", "coding-intl.dashscope")
        return "chat.qwen.ai", "portal.qwen.ai", *(f"{region}.aliyuncs.com" for region in regions)

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        settings = (*USUAL_SETTINGS, "settings.json", "trustedFolders.json", ".env", "installation_id", "extensions")
        logins = ("oauth_creds.json", "mcp-oauth-tokens.json")
        return (State(folder_in(environment, "QWEN_HOME", ".qwen"), settings, logins),)

    def __init__(self) -> None:
        super().__init__()
        self._starting: set[str] = set()  # the calls that will each start a job
        self._jobs = 0
        self._ended: set[str] = set()  # the jobs whose end it has told of
        self._follows_up = False  # on a job that has ended, in a turn of its own
        self._has_text = False  # of the model call that is under way
        self._old_errors = 0  # that ended earlier turns, and that it has yet to count

    @property
    def has_jobs(self) -> bool:
        return self._jobs > 0 or self._follows_up

    def begin_turn(self) -> None:
        super().begin_turn()
        self._starting.clear()

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        if method in ("_qwencode/start_turn", "_qwencode/end_turn"):
            self._follows_up = method == "_qwencode/start_turn"
        update = params.get("update") or params.get("toolCall")
        if dig(update, "_meta", "source") in _JOB_NOTICES:
            return self._end_job(str(dig(update, "_meta", "backgroundTask", "taskId")))
        self._count_jobs(update)
        if dig(update, "sessionUpdate") != "agent_message_chunk" or dig(update, "_meta", "parentToolCallId"):
            return None
        if not dig(update, "_meta", "usage"):
            self._has_text = True
            return None
        # This chunk ends a model call, and counts the errors on its way. Some retries start again and some go on.
        had_text, self._has_text = self._has_text, False
        errors, old_errors, self._old_errors = dig(update, "_meta", "apiErrors"), self._old_errors, 0
        has_retried = isinstance(errors, int) and errors > old_errors
        return Sign.RETRIED_UNMARKED if had_text and has_retried else Sign.MESSAGE_ENDED

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        # Its provider's SDK puts the HTTP status before the message.
        if error and (found := re.match(r"(\d{3}) (.*)", text_at(error.data, "details") or "", re.DOTALL)):
            self._old_errors += 1
            return by_status(int(found[1])) or by_words(found[2]) or Diagnosis(Cause.OTHER)
        return super().diagnose(error)

    def subagent_of(self, update: dict[str, Any]) -> str | None:
        return text_at(update, "_meta", "parentToolCallId")

    def is_background(self, holder: dict[str, Any]) -> bool:
        return bool(dig(holder, "_meta", "backgroundTurn") or dig(holder, "_meta", "backgroundTask"))

    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        return server_in(dig(call, "_meta", "toolName"))

    def _end_job(self, job: str) -> Sign:
        if job in self._ended:
            return Sign.REPEATED
        self._ended.add(job)
        self._jobs = max(0, self._jobs - 1)
        return Sign.MESSAGE_ENDED

    def _count_jobs(self, update: object) -> None:
        if (call := text_at(update, "toolCallId")) is None:
            return
        if dig(update, "rawInput", "is_background") is True:
            self._starting.add(call)
        if call in self._starting and dig(update, "status") == "completed":
            self._starting.remove(call)
            self._jobs += 1
