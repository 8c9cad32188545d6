"""Presets: a kind of session as data."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

ToolName = Literal["ask_human", "continue_as", "delegate"]


class Preset(Struct, frozen=True, kw_only=True):
    name: str
    instructions: str = ""
    # What it needs. A session with a project gets a worktree in any case.
    workspace: Literal["worktree", "folder", "none"] = "none"
    tools: tuple[ToolName, ...] = ()
    branch_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*(/[A-Za-z0-9][A-Za-z0-9_-]*)*$")] = "session"
    paths: tuple[str, ...] = ()


NO_PRESET = Preset(name="")

BUILT_IN = (
    Preset(
        name="proposal",
        workspace="worktree",
        tools=("ask_human",),
        branch_prefix="proposal",
        paths=("openspec",),
        instructions=(
            "This is a proposal session. Discuss the change with the user and write specifications only: do not "
            "implement it, and change no file outside openspec/. Write each change as "
            "openspec/changes/<change-id>/proposal.md. Begin that file with YAML front matter that has `priority` "
            "(high, medium or low) and `dependencies` (a list of change ids), and then a heading `# Change: <title>`. "
            "If you need a decision, ask with the ask_human tool."
        ),
    ),
    Preset(
        name="planning",
        workspace="folder",
        tools=("ask_human", "continue_as"),
        instructions=(
            "This is a planning session. Interview the user with the ask_human tool, one question at a time, until "
            "you know the goal, the constraints and how success will be judged. Then write the plan to plan.md in "
            "your working folder, with any supporting files beside it. Do not carry the plan out. If a question goes "
            "unanswered, save what you have with its open points and end your turn; the user will come back."
        ),
    ),
)
