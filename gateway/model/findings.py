"""What `check` finds."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    subject: str  # a table or key of the config
    step: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None

    @classmethod
    def failure(cls, subject: str, step: str, problem: str, usual_fix: str) -> "Finding":
        """The gateway's own messages end in their fix, if they know one."""
        cause, _, last = problem.rpartition("; ")
        if cause and last.startswith(_FIXES):
            return cls(subject, step, "failed", cause, last)
        return cls(subject, step, "failed", problem, usual_fix)


_FIXES = (
    "check ",
    "copy ",
    "correct ",
    "create ",
    "give ",
    "have ",
    "if it ",
    "install ",
    "let ",
    "log in ",
    "percent-encode ",
    "set ",
    "upgrade ",
)
