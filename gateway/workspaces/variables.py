"""The variables that git and a project's commands get. Both can start a project's own programs."""

from functools import cache

from gateway.agents.agent import NETWORK_VARIABLES
from gateway.config.schema import Project
from gateway.processes.environment import BASE, passed

# By which the user's git, filters and credential helpers find their settings, keys and way out.
_USERS = (
    *BASE,
    *NETWORK_VARIABLES,
    *("XDG_*_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "GNUPGHOME", "SSH_AUTH_SOCK", "SSH_ASKPASS*"),
    *(
        "GIT_SSH*",
        "GIT_SSL_*",
        "GIT_ASKPASS",
        "GIT_ALLOW_PROTOCOL",
        "GIT_LFS_*",
        "GIT_AUTHOR_[NE]*",
        "GIT_COMMITTER_[NE]*",
    ),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_*SYSTEM", "GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_*", "GIT_CONFIG_VALUE_*"),
)
_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GH_HOST", "GH_CONFIG_DIR", "GITLAB_TOKEN")


@cache
def of_user() -> dict[str, str]:
    return passed(_USERS)


def of_project(project: Project, *, for_remote: bool) -> dict[str, str]:
    """Those beside the user's. A forge's token is only for what talks to the remote."""
    wanted = (*project.pass_env, *(_TOKENS if for_remote else ()))
    return passed(wanted) | {name: secret.value for name, secret in project.env.items()}
