"""Presets: a kind of session as data."""

from typing import Literal

from gateway.config.fields import FilledIn, Many, Table, key, table

ToolName = Literal["ask_human", "continue_as", "delegate"]


@table(frozen=True)
class Preset(Table):
    """A kind of session."""

    name: FilledIn[str] = ""
    instructions: str = key("Told to the delegate before the session's own instructions.", default="")
    workspace: Literal["worktree", "folder", "none"] = key(
        '"worktree" needs a project; "folder" gives a plain folder when there is none.', default="none"
    )
    tools: Many[ToolName] = key("The gateway's tools that the agent gets.", default=())
    mcp_servers: Many[str] = key("The names of the MCP servers that the agent gets.", default=())
    branch_prefix: str = key(
        "Its branches are PREFIX/<id>.",
        default="session",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*(/[A-Za-z0-9][A-Za-z0-9_-]*)*$",
        examples=["feature/agent"],
    )
    paths: Many[str] = key("The folders in which changes are expected; others are pointed out.", default=())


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
