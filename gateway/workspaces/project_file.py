"""A repository's own `.ldp-gateway.toml`, as its base has it."""

import hashlib
import os
import tomllib
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from gateway.config.schema import Project, check_mistake, stays_inside
from gateway.model.codes import Code, Refusal
from gateway.model.text import decode_saved
from gateway.workspaces.repository import Repository

NAME = ".ldp-gateway.toml"
_MOST_BYTES = 16 * 1024


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    setup: str | None = None
    copy: tuple[str, ...] | None = None
    checks: dict[str, str] | None = None
    require_checks: bool | None = None


class ProjectFile(NamedTuple):
    text: str
    settings: Settings
    digest: str  # of that text in that repository

    def under(self, project: Project) -> Project:
        """The config outranks it."""
        given = {name: value for name, value in asdict(self.settings).items() if getattr(project, name) is None}
        return replace(project, **given)


def read(home: Repository) -> ProjectFile | None:
    if (blob := home.git.ask("rev-parse", "--quiet", "--verify", f"{home.base_commit()}:{NAME}")) is None:
        return None
    found = home.git.run("cat-file", "blob", blob, most_bytes=_MOST_BYTES)
    return parse(home, None if found.cut or found.status else found.output)


def parse(home: Repository, data: bytes | None) -> ProjectFile:
    try:
        if data is None:
            raise ValueError(f"it is no file of at most {_MOST_BYTES} bytes")
        settings = msgspec.convert(tomllib.loads(text := decode_saved(data)), Settings)
        if mistake := next(filter(None, starmap(check_mistake, (settings.checks or {}).items())), None):
            raise ValueError(mistake)
        if outside := [one for one in settings.copy or () if not (one and stays_inside(one))]:
            raise ValueError(f"`copy` cannot leave the repository, as {outside[0]!r} would")
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
        keys = ", ".join(Settings.__struct_fields__)
        advice = f"it may hold {keys}; correct it and commit that to {home.base or 'HEAD'}"
        raise Refusal(Code.SETUP_FAILED, f"the project's {NAME} cannot be used: {cause:.500}; {advice}") from None
    return ProjectFile(text, settings, hashlib.sha256(os.fsencode(home.git_dir) + b"\0" + data).hexdigest())
