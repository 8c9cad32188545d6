"""What no sandbox is shown, whatever its `read` says."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from gateway.agents.known import KNOWN_AGENTS
from gateway.config.schema import APP, AcpDelegateSettings, Config, GatewaySettings, UrlDelegateSettings
from gateway.processes.keepers import STARTER_VARIABLE

# In a home: keys, logins, what a shell or browser remembers, and the sockets of programs that can act as the user.
_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .boto .s3cfg .gsutil .pki .password-store .1password .vault-token
    .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .terraformrc .terraform.d .databrickscfg
    .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .m2/settings-security.xml .gradle
    .claude.json .claude.json.backup .cursor .copilot .Xauthority .colima .lima .rd .orbstack .mozilla .thunderbird
    .bash_history .zsh_history .python_history .psql_history .mysql_history .node_repl_history
    .local/share/keyrings .local/share/kwalletd .local/share/containers .local/share/fish .local/share/atuin
    .cache/huggingface/token .cache/huggingface/stored_tokens .cache/git/credential .git-credential-cache
"""
_IN_CONFIG_HOME = """
    gh hub glab-cli gcloud git/credentials github-copilot op 1Password rclone doctl hcloud sops age containers helm
    pypoetry/auth.toml composer/auth.json google-chrome chromium BraveSoftware microsoft-edge Code Slack
"""


def of_gateway(config: Config) -> Iterator[Path]:
    """Also the usual places, where another gateway of this user may keep its own."""
    gateway, usual = config.gateway, GatewaySettings()
    yield from (gateway.state_dir, gateway.workspace_dir, usual.state_dir, usual.workspace_dir)
    yield from (platformdirs.user_config_path(APP), Path("/etc", APP), platformdirs.site_config_path(APP))
    yield from config.secret_files
    keys = (one.tls_key or one.tls_cert for one in config.delegates if isinstance(one, UrlDelegateSettings))
    yield from filter(None, (config.path, gateway.tls_key or gateway.tls_cert, *keys))
    yield from (Path(os.environ[name]) for name in ("CREDENTIALS_DIRECTORY", STARTER_VARIABLE) if os.environ.get(name))
    yield from (project.path for project in config.projects)
    for agent in config.delegates:
        if isinstance(agent, AcpDelegateSettings):  # which may have its login in a place of its own
            yield from _states({"HOME": str(Path.home())} | {name: one.value for name, one in agent.env.items()})


def of_user(environment: Mapping[str, str]) -> Iterator[Path]:
    """`environment` has HOME."""
    home = Path(environment["HOME"])
    yield from (home / name for name in _CREDENTIALS.split())
    for folder in {home / ".config", Path(environment.get("XDG_CONFIG_HOME") or home / ".config")}:
        yield from (folder / name for name in _IN_CONFIG_HOME.split())
    yield from _states({"HOME": str(home)})
    yield from _states(environment)


def sockets() -> Iterator[Path]:
    """Those that listen now. A read-only mount does not keep anybody from connecting."""
    lines = Path("/proc/net/unix").read_bytes().splitlines()
    for name in {line[start + 1 :] for line in lines if (start := line.find(b" /")) > 0}:
        with suppress(OSError):
            if stat.S_ISSOCK(os.lstat(name).st_mode):
                yield Path(os.fsdecode(name))


def _states(environment: Mapping[str, str]) -> Iterator[Path]:
    return (state.folder for agent in KNOWN_AGENTS.values() for state in agent.state(environment))
