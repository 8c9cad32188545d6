"""Every way in which a request is refused or a task fails."""

from enum import StrEnum
from typing import Self

from gateway.model.vocabulary import Category, Failure


class Code(StrEnum):
    """A code, with its LDP category and the HTTP status that it has as a refusal."""

    category: Category
    status: int

    def __new__(cls, value: str, category: Category = "runtime", status: int = 500) -> Self:
        code = str.__new__(cls, value)
        code._value_, code.category, code.status = value, category, status
        return code

    UNAUTHENTICATED = "UNAUTHENTICATED", "identity", 401
    FORBIDDEN = "FORBIDDEN", "policy", 403
    INVALID_MESSAGE = "INVALID_MESSAGE", "transport", 400
    TOO_LARGE = "TOO_LARGE", "policy", 413
    REPLAYED = "REPLAYED", "identity", 409
    RATE_LIMITED = "RATE_LIMITED", "policy", 429
    UNAVAILABLE = "UNAVAILABLE", "transport", 503
    NODE_AWAY = "NODE_AWAY", "transport", 503
    NODE_ALIVE = "NODE_ALIVE", "transport", 409
    NOT_FOUND = "NOT_FOUND", "transport", 404
    METHOD_NOT_ALLOWED = "METHOD_NOT_ALLOWED", "transport", 405
    REQUEST_TIMEOUT = "REQUEST_TIMEOUT", "transport", 408
    INTERNAL = "INTERNAL"
    PAYLOAD_MODE_FAILED = "PAYLOAD_MODE_FAILED", "capability", 422
    NO_DELEGATE = "NO_DELEGATE", "capability", 422
    UNSUPPORTED_INPUT = "UNSUPPORTED_INPUT", "capability", 422
    INVALID_OPTION = "INVALID_OPTION", "capability", 422
    SESSION_REJECTED = "SESSION_REJECTED", "policy", 403
    SESSION_NOT_FOUND = "SESSION_NOT_FOUND", "session", 404
    SESSION_EXPIRED = "SESSION_EXPIRED", "session", 410
    SESSION_ID_CONFLICT = "SESSION_ID_CONFLICT", "session", 409
    QUESTION_NOT_FOUND = "QUESTION_NOT_FOUND", "session", 404
    QUESTION_CLOSED = "QUESTION_CLOSED", "session", 409
    INVALID_ANSWER = "INVALID_ANSWER", "session", 422
    INVALID_CURSOR = "INVALID_CURSOR", "session", 400
    PROJECT_NOT_FOUND = "PROJECT_NOT_FOUND", "session", 404
    PRESET_NOT_FOUND = "PRESET_NOT_FOUND", "session", 404
    PROJECT_INVALID = "PROJECT_INVALID", "session", 409
    SESSION_BUSY = "SESSION_BUSY", "session", 409
    NO_WORKSPACE = "NO_WORKSPACE", "session", 409
    WORKSPACE_MISSING = "WORKSPACE_MISSING", "session", 409
    WORKSPACE_FAILED = "WORKSPACE_FAILED", "session", 409
    DIRTY_WORKTREE = "DIRTY_WORKTREE", "session", 409
    UNMERGED_COMMITS = "UNMERGED_COMMITS", "session", 409
    MERGE_CONFLICT = "MERGE_CONFLICT", "session", 409
    STALE_REVISION = "STALE_REVISION", "session", 409
    PUSH_REFUSED = "PUSH_REFUSED", "session", 409
    LOOP_DETECTED = "LOOP_DETECTED", "policy", 409
    TASK_NOT_FOUND = "TASK_NOT_FOUND", "session", 404
    TASK_ID_CONFLICT = "TASK_ID_CONFLICT", "session", 409

    TASK_NOT_ENDED = "TASK_NOT_ENDED", "session", 409
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED", "policy", 429

    CONTRACT_VIOLATED = "CONTRACT_VIOLATED", "policy"
    AGENT_LIMIT_REACHED = "AGENT_LIMIT_REACHED", "policy"
    CANCELLED = "CANCELLED"
    INTERRUPTED = "INTERRUPTED"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    STALLED = "STALLED"
    PREREQUISITE_FAILED = "PREREQUISITE_FAILED"
    SETUP_FAILED = "SETUP_FAILED", "session", 409
    SANDBOX_UNAVAILABLE = "SANDBOX_UNAVAILABLE", "policy", 409
    CHECKS_FAILED = "CHECKS_FAILED", "quality", 409
    QUESTION_UNANSWERED = "QUESTION_UNANSWERED", "policy"
    BAD_REPLY = "BAD_REPLY", "transport"
    DELEGATE_FAILED = "DELEGATE_FAILED"
    EMPTY_RESULT = "EMPTY_RESULT", "quality"
    AGENT_EXITED = "AGENT_EXITED"
    AGENT_FAILED = "AGENT_FAILED"
    AGENT_CONTEXT_FULL = "AGENT_CONTEXT_FULL"
    AGENT_REFUSED = "AGENT_REFUSED", "policy"
    AGENT_AUTH_REQUIRED = "AGENT_AUTH_REQUIRED", "identity"
    AGENT_MODE_FAILED = "AGENT_MODE_FAILED", "policy"


# These promise that no work has started, so whoever gets one may send the task again.
NEVER_STARTED = frozenset(
    {Code.PAYLOAD_MODE_FAILED, Code.SESSION_NOT_FOUND, Code.SESSION_EXPIRED, Code.RATE_LIMITED, Code.UNAVAILABLE}
)


def failure(code: Code, message: str, partial_output: object = None) -> Failure:
    return Failure(code.value, code.category, message, "error", code in NEVER_STARTED, partial_output)


class Refusal(Exception):
    """A request that changed nothing, and why."""

    def __init__(
        self,
        code: Code,
        detail: str,
        files: list[str] | None = None,
        retry_after: int | None = None,
        checkout: str | None = None,
    ) -> None:
        if files:
            detail += f": {', '.join(files[:10]):.1000}" + (f" and {len(files) - 10} more" if files[10:] else "")
        super().__init__(detail)
        self.files = files and files[:1000]
        self.checkout = checkout
        self.retry_after = retry_after
        self.code = code
        self.detail = detail


class SetupError(Exception):
    """The gateway cannot start as it is set up. The text names the cause and the fix."""


class NotYet(SetupError):
    """What the gateway needs is away, so the same start may work later."""
