"""What is known about each ACP agent. A delegate's config overrides any of it."""

import shutil
import sys
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

# Where an agent reports tokens: on its response for the turn, the session so far or only its last model
# call; or on its chunks, for each model call.
TokenReports = Literal["turn", "cumulative", "last_call", "chunks"]


class AgentProfile(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...] = ()
    reported_name: str = ""  # in its reply to `initialize`
    mode: str | None = None  # the mode in which it asks before acting
    env: dict[str, str] = field(default_factory=dict)  # what makes it ask, if a mode does not
    token_reports: TokenReports = "turn"
    failure_meta: tuple[str, ...] = ()  # a path in `_meta`, then the value there that marks a failed turn
    settle_secs: float = 0.1


UNKNOWN_AGENT = AgentProfile()

KNOWN_AGENTS = {
    "claude": AgentProfile(command=("claude-agent-acp",), reported_name="claude-agent-acp", mode="default"),
    "codex": AgentProfile(
        command=("codex-acp",),
        reported_name="codex-acp",
        mode="read-only",
        failure_meta=("codex", "threadStatus", "type", "systemError"),
    ),
    "gemini": AgentProfile(command=("gemini", "--acp"), reported_name="gemini-cli", mode="default"),
    "opencode": AgentProfile(
        command=("opencode", "acp"),
        reported_name="opencode",
        env={"OPENCODE_PERMISSION": '{"edit":"ask","bash":"ask","webfetch":"ask"}'},
        token_reports="last_call",
    ),
    "qwen": AgentProfile(command=("qwen", "--acp"), reported_name="qwen-code", mode="default", token_reports="chunks"),
    "echo": AgentProfile(
        command=(sys.executable, "-I", "-S", str(Path(__file__).with_name("echo_agent.py"))),
        reported_name="ldp-gateway-echo",
        settle_secs=0,
    ),
}


def recognise(reported_name: str) -> AgentProfile:
    name = reported_name.rpartition("/")[2].lower()  # some report their npm package, with its scope
    return next((agent for key, agent in KNOWN_AGENTS.items() if name in (key, agent.reported_name)), UNKNOWN_AGENT)


def installed_agents() -> list[str]:
    return [name for name, agent in KNOWN_AGENTS.items() if shutil.which(agent.command[0])]
