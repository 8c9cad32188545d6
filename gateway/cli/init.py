"""`ldp-gateway init`."""

import os
import secrets
import shlex
import textwrap
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from gateway.agents.known import KNOWN_AGENTS, installed_agents
from gateway.cli.host import SECRETS
from gateway.cli.terminal import BAD_USAGE, fail, note, safe
from gateway.config import environment
from gateway.config.json_schema import schema_text
from gateway.config.schema import APP, LOCAL, GatewaySettings
from gateway.config.secrets import create_file, local_secret_path
from gateway.processes.sandbox.confine import why_impossible
from gateway.store.engine.folder import is_held

_SCHEMA_FILE = "config.schema.json"
_SECRET_FILES = ("admin.token", "client.token", "client.secret")

_CONFIG = """\
#:schema ./{schema}
# After a change, run `ldp-gateway check`, then `{apply}`.
# Relative paths start at this file. docs/configuration.md describes every key.

[gateway]
{place}
# public_url = "https://gateway.example"   # where others reach it, if that is through a proxy

# You, on the command line and in the console. An operator sees and may do everything.
[callers.{operator}]
token = {admin_token}
operator = true

# A program that hands over tasks. Give each program a table and secrets of its own.
[callers.client]
token = {client_token}   # for /v1
secret = {client_secret}   # signs LDP messages
id = "*"   # the "from" of those messages; "*" accepts any
# projects = ["app"]

# ACP agents. Each is started when a task needs it, and offers a skill of its own name.
{agents}
# An LDP delegate. Its skills come from its identity card.
# [delegates.reviewer]
# url = "http://127.0.0.1:8091"
# secret = {{ env = "REVIEWER_SECRET" }}

# A git repository. Each session on it works in a worktree of its own.
# [projects.app]
# path = "/srv/app"
# copy = [".env"]    # ignored files to bring along
# setup = "npm ci"   # makes a new worktree ready

[limits]
# drain_secs = 30       # how long running tasks may go on after SIGTERM
# retention_days = 30   # how long finished work is kept
"""

_USER_PLACE = 'listen = "127.0.0.1:8090"   # or "unix:PATH", or a list'
_SYSTEM_PLACE = f"""\
listen = "127.0.0.1:8090"   # {APP}.socket takes its place, so change both
state_dir = "/var/lib/{APP}"
workspace_dir = "/var/lib/{APP}-workspaces\""""

_AGENT = """\
[delegates.{name}]
agent = "{name}"
permissions = "ask"   # or "allow", "deny", or by kind: {{ read = "allow", delete = "deny" }}
{sandbox}
pass_env = [   # its login, provider, proxy and certificates, from the gateway's environment
{variables}
]
"""
_SANDBOX = 'sandbox = true   # or { network = ["pypi.org"] }; in here, permissions = "allow" is reasonable'
_NO_SANDBOX = "# sandbox = true   # confines it; `init` found that this host cannot"
_ECHO = '[delegates.echo]   # bundled: it repeats its input\nagent = "echo"\n'


def init(
    config: Annotated[
        Path | None, typer.Option(envvar="LDP_GATEWAY_CONFIG", help="Where to write it. Default: the usual folder.")
    ] = None,
    system: Annotated[bool, typer.Option("--system", help=f"For the system unit, in /etc/{APP}.")] = False,
) -> None:
    """Write a commented config, with fresh secrets and the agents on PATH. It overwrites nothing."""
    usual = (Path("/etc", APP) if system else platformdirs.user_config_path(APP)) / "config.toml"
    path, agents = config or usual, installed_agents()
    if os.path.lexists(path):
        fail(f"{path} exists already; edit it, or name a new file with --config", BAD_USAGE)
    hindrance = why_impossible() if set(agents) - {"echo"} else None
    os.umask(0o022)  # the service's user has to read the config, which holds no secret
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (folder := path.parent / SECRETS).mkdir(0o700, exist_ok=True)
        for name in _SECRET_FILES:
            if os.path.lexists(folder / name):
                note(f"kept {folder / name}")
            else:
                create_file(folder / name, secrets.token_urlsafe(32) + "\n")
        if not os.path.lexists(schema := path.parent / _SCHEMA_FILE):
            create_file(schema, schema_text(), 0o644)
        create_file(path, _config_text(agents, system, not hindrance), 0o644)
    except OSError as error:
        where = error.filename or path
        fail(f"cannot create {where}: {error.strerror}; name another place with --config", BAD_USAGE)
    print(safe(str(path)))
    note(f"its secrets are in {folder}, and its agents are: {', '.join(agents)}")
    if hindrance:
        note(f"they are not in a sandbox, as {hindrance}")
    option = "" if path == usual else f" --config {shlex.quote(str(path))}"
    start = f"systemctl enable --now {APP}.socket {APP}.service" if system else f"{APP} serve{option}"
    if path == usual and not system and is_held(_usual_state_dir()):
        start = f"{APP} restart"  # the running gateway knows neither the config nor its tokens
    note(f"next: `{start}`, and `{APP} check{option}`")


def _config_text(agents: list[str], system: bool, can_confine: bool) -> str:
    key, folder = ("credential", "") if system else ("file", f"{SECRETS}/")
    tables = [_ECHO if name == "echo" else _agent_table(name, can_confine) for name in agents]
    if missing := [agent.command[0] for name, agent in KNOWN_AGENTS.items() if name not in agents]:
        tables.append(f"# Known, but not on PATH: {', '.join(missing)}.\n")
    return _CONFIG.format(
        schema=_SCHEMA_FILE,
        apply=f"systemctl reload {APP}" if system else f"{APP} restart",
        operator=LOCAL if not system and _ran_without_callers() else "admin",
        place=_SYSTEM_PLACE if system else _USER_PLACE,
        agents="\n".join(tables),
        **{name.replace(".", "_"): f'{{ {key} = "{folder}{name}" }}' for name in _SECRET_FILES},
    )


def _agent_table(name: str, can_confine: bool) -> str:
    quoted = " ".join(f'"{variable}",' for variable in KNOWN_AGENTS[name].variables(os.environ))
    variables = textwrap.fill(quoted, 100, initial_indent="  ", subsequent_indent="  ")
    return _AGENT.format(name=name, sandbox=_SANDBOX if can_confine else _NO_SANDBOX, variables=variables)


def _ran_without_callers() -> bool:
    """Then the user's sessions so far belong to `local`, and only a caller of that name can continue them."""
    return os.path.exists(local_secret_path(_usual_state_dir()))


def _usual_state_dir() -> Path:
    return Path(environment.settings("gateway").get("state_dir") or GatewaySettings().state_dir)
