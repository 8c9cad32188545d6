"""How one delegate's agents are run: the program, its environment, and what follows from those."""

import hashlib
import os
from fnmatch import fnmatchcase

from msgspec import Struct

from gateway.agents.agent import Agent
from gateway.agents.known import KNOWN_AGENTS, guess
from gateway.config.schema import AcpDelegateSettings
from gateway.processes.environment import BASE, passed, secrets_in


class Launch(Struct, frozen=True):
    agent: type[Agent]
    command: tuple[str, ...]
    environment: dict[str, str]
    secrets: list[str]  # to take out of its messages
    auth_method: str | None
    login_advice: str
    fingerprint: str  # differs if a running agent would have to be started again


def launch_of(settings: AcpDelegateSettings, agent: type[Agent]) -> Launch:
    given = passed((*BASE, *settings.pass_env)) | {name: secret.value for name, secret in settings.env.items()}
    command, environment = settings.command or agent.command, given | agent.environment(given, settings.env)
    fixed = (command, sorted(environment.items()), settings.cwd, settings.tools, settings.token_reports, settings.mode)
    confined = (settings.sandbox,) if settings.sandbox else ()
    return Launch(
        agent,
        command,
        environment,
        secrets_in(given),
        settings.auth_method or agent.auth_method(environment),
        _login_advice(settings, agent, environment),
        hashlib.sha256(ascii((*fixed, agent.capabilities, *confined)).encode()).hexdigest(),
    )


def first_launch(settings: AcpDelegateSettings) -> Launch:
    """Until one of its agents has said which it is."""
    return launch_of(settings, KNOWN_AGENTS[settings.agent] if settings.agent else guess(settings.command))


def _login_advice(settings: AcpDelegateSettings, agent: type[Agent], environment: dict[str, str]) -> str:
    if keys := [name for name in agent.keys if environment.get(name)]:
        return f"check the key in {keys[0]}{agent.after_new_key}, or {agent.login}"
    if keys := [name for name in agent.keys if os.environ.get(name)]:
        return f'give it the key that the gateway has, by adding "{keys[0]}" to delegates.{settings.name}.pass_env'
    if not agent.keys:
        return f"{agent.login}, or give it a key through `env` or `pass_env`"
    is_passed = any(fnmatchcase(agent.keys[0], pattern) for pattern in settings.pass_env)
    how = "in the gateway's environment" if is_passed else f"in delegates.{settings.name}.env"
    return f"{agent.login} as the gateway's user, or set {agent.keys[0]} {how}"
