"""Finding and reading the configuration file."""

import os
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs

from gateway.agents.known import KNOWN_AGENTS, installed_agents
from gateway.config import environment, secrets
from gateway.config.fields import Reading
from gateway.config.schema import APP, AcpDelegateSettings, Config
from gateway.config.validation import validate
from gateway.model.codes import SetupError


class BadConfig(SetupError):
    """All of a config's mistakes, one to a line."""

    def __init__(self, mistakes: list[tuple[str, str]]) -> None:
        super().__init__("\n".join(f"{problem}; {fix}" for problem, fix in mistakes))
        self.mistakes = mistakes  # each problem, which begins with the file and the key, and its fix


def find_config(given: Path | None) -> Path | None:
    if given := given or (Path(named) if (named := os.environ.get("LDP_GATEWAY_CONFIG")) else None):
        return given
    folders = (platformdirs.user_config_path(APP), Path("/etc", APP), platformdirs.site_config_path(APP))
    return next((path for folder in folders if os.path.exists(path := folder / "config.toml")), None)


def load_config(path: Path | None, *, need_secrets: bool = True) -> Config:
    """Read `path`, or give the defaults. A client passes `need_secrets=False`: it may be unable to read them."""
    document = _document(path) if path else {}
    variables = environment.apply(document)
    reading = Reading(path.absolute().parent if path else Path.cwd(), need_secrets, set())
    config = validate(document, reading)
    if isinstance(config, Config):
        delegates = config.delegates or tuple(map(_as_from_a_shell, installed_agents()))
        return replace(config, path=path, secret_files=frozenset(reading.secret_files), delegates=delegates)
    lines = []
    for mistake in config:
        where = variables.get(mistake.key) or (f"{path}: {mistake.key}" if path else mistake.key)
        problem, _, fix = mistake.text.rpartition("; ")
        lines.append((_on_one_line(f"{where}: {problem or fix}"), _on_one_line(fix) if problem else "correct it"))
    raise BadConfig(lines)


def _as_from_a_shell(agent: str) -> AcpDelegateSettings:
    return AcpDelegateSettings(name=agent, agent=agent, pass_env=KNOWN_AGENTS[agent].variables(os.environ))


def _on_one_line(text: str) -> str:
    return "\\n".join(text.splitlines())


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(secrets.read_text(path))
    except OSError as error:
        raise SetupError(f"{path}: cannot read it: {error.strerror}; name a config file with --config") from None
    except UnicodeError:
        raise SetupError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:  # a number with too many digits is no TOMLDecodeError
        raise SetupError(f"{path}: it is not valid TOML: {error}; correct that line") from None
    except RecursionError:
        raise SetupError(f"{path}: its lists or tables are nested too deeply; look for stray brackets") from None
