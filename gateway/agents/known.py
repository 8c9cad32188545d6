"""The agents that are known, and telling which of them a program is."""

import shutil
from collections.abc import Sequence
from typing import Any

from gateway.agents.agent import Agent
from gateway.agents.claude import Claude
from gateway.agents.codex import Codex
from gateway.agents.echo import Echo
from gateway.agents.gemini import Gemini
from gateway.agents.opencode import Opencode
from gateway.agents.qwen import Qwen

KNOWN_AGENTS: dict[str, type[Agent]] = {str(one.name): one for one in (Claude, Codex, Gemini, Opencode, Qwen, Echo)}


class Unknown(Agent):
    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        """It may be a fork or a wrapper of a known one."""
        if "_meta" not in call:
            return None
        return next(filter(None, (agent().tool_server_of(call) for agent in KNOWN_AGENTS.values())), None)


def recognise(reported_name: str) -> type[Agent]:
    name = reported_name.rpartition("/")[2].lower()  # some report their npm package, with its scope
    return next((agent for key, agent in KNOWN_AGENTS.items() if name in (key, agent.reported_name)), Unknown)


def guess(command: Sequence[str]) -> type[Agent]:
    """From a command line, which may run it through a wrapper. Only the agent's own greeting is proof."""
    programs = {word.rpartition("/")[2].partition("@")[0] for word in command}
    return next((agent for agent in KNOWN_AGENTS.values() if agent.command[0] in programs), Unknown)


def how_to_offer(skill: str) -> str:
    """Words to put after the refusal of a skill, if that is the name of a known agent."""
    if (agent := KNOWN_AGENTS.get(skill)) is None or agent.package is None:
        return ""
    return (
        f". To offer {skill}, the gateway needs {agent.command[0]} on its PATH (`npm install -g {agent.package}`), "
        f"[delegates.{skill}] in its config if it has one, and a restart"
    )


def installed_agents() -> list[str]:
    return [name for name, agent in KNOWN_AGENTS.items() if shutil.which(agent.command[0])]
