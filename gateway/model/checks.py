"""What a task asks to have checked, who may compete for it, and what the checks found."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

SCHEMA = "schema"  # the name of the check of the answer
JsonSchema = dict[str, Any] | bool


class Verify(Struct, frozen=True, forbid_unknown_fields=True):
    checks: list[str] | None = None  # None is all that the project has
    schema: JsonSchema | None = None
    repairs: Annotated[int, Meta(ge=0)] = 0

    @property
    def may_run_commands(self) -> bool:
        return self.checks != []


class Candidates(Struct, frozen=True, forbid_unknown_fields=True):
    delegates: Annotated[list[str], Meta(min_length=1)]
    run: Literal["together", "in_turn"] = "together"


class Check(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    exit_code: int | None = None
    output: str = ""  # its end, if it is long
    revision: str | None = None  # of the work that it judged
    problem: str | None = None  # why it did not pass


class Verdict(Struct, frozen=True, kw_only=True):
    """The last result of one of a project's checks in a worktree."""

    name: str
    passed: bool
    task: str
    revision: str
    tree: str  # the files, which a commit does not change
    command: str  # a digest


class CheckState(Struct, frozen=True):
    name: str
    passed: bool
    task: str  # which has its output
    is_current: bool  # it judged the files as they are in this diff


def failures_in_words(checks: list[Check] | tuple[Check, ...], most_chars: int) -> str:
    failed = [one for one in checks if not one.passed]
    each = most_chars // max(1, len(failed))
    ends = [one.output.strip()[-each:] for one in failed]
    return "\n\n".join(
        f"`{one.name}` {one.problem}" + f":\n{end}" * bool(end) for one, end in zip(failed, ends, strict=True)
    )
