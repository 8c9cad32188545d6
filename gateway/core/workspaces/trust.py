"""A repository's own `.ldp-gateway.toml` takes effect only once an operator has allowed that exact text."""

import asyncio
import hashlib
import os
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Protocol

from gateway.config.schema import Project
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model.codes import Refusal
from gateway.model.questions import Answer, Ask, Option
from gateway.store import settings
from gateway.store.engine.database import Database
from gateway.workspaces import project_file
from gateway.workspaces.project_file import NAME, ProjectFile
from gateway.workspaces.repository import Repository

_LOOK_SECS = 1  # between looks at whether it has been allowed for another task
_OPTIONS = [Option("allow", "Allow this version", "allow_once"), Option("deny", "Go without it", "reject_once")]


class Asker(Protocol):
    def warn(self, code: str, message: str) -> None: ...

    async def ask_operator(self, ask: Ask, key: str) -> Answer: ...

    async def withdraw_own(self) -> None: ...


class Standing(NamedTuple):
    project: Project  # as it is in force
    unallowed: ProjectFile | None = None
    problem: str | None = None  # why its file cannot be read


class Trust:
    def __init__(self, database: Database, workspaces: Workspaces) -> None:
        self._database = database
        self._workspaces = workspaces

    async def is_allowed(self, digest: str) -> bool:
        return await self._database.read(settings.get, f"allowed/{digest}") is not None

    async def standing(self, home: Repository) -> Standing:
        """A gate that was allowed holds until another text is, or a merged change could lift it."""
        file, problem = None, None
        try:
            file = await self._workspaces.stoppable(lambda: project_file.read(home))
        except Refusal as refusal:
            problem = refusal.detail
        if file and await self._is_in_force(home, file):
            return Standing(file.under(home.project))
        if (gate := await self._gate_of(home)) is None:
            return Standing(home.project, file, problem)
        gated = replace(home.project, checks=gate.under(home.project).checks, require_checks=True)
        return Standing(gated, None if problem else file or project_file.parse(home, b""), problem)

    async def settings(self, home: Repository, asker: Asker, keys: Collection[str]) -> tuple[Project, str | None]:
        """The project in force, and the digest of a file that it goes without. It asks only if `keys` would differ."""
        project, file, problem = await self.standing(home)
        if problem:
            asker.warn("PROJECT_FILE_UNUSED", problem)
        if file is None or all(getattr(file.under(home.project), key) == getattr(project, key) for key in keys):
            return project, None
        if await self._ask(home, file, asker):
            return file.under(home.project), None
        asker.warn("PROJECT_FILE_UNUSED", f"the project's {NAME} was not used, as no operator has allowed it")
        return project, file.digest

    async def _gate_of(self, home: Repository) -> ProjectFile | None:
        """The text that was last in force, if that requires checks."""
        text = await self._database.read(settings.get, _last_of(home))
        last = project_file.parse(home, text.encode()) if text else None
        return last if last and last.under(home.project).require_checks else None

    async def _is_in_force(self, home: Repository, file: ProjectFile) -> bool:
        """Under a gate no earlier text counts, as that may be weaker."""
        if not await self.is_allowed(file.digest):
            return False
        if gate := await self._gate_of(home):
            return gate.text == file.text
        if file.under(home.project).require_checks:
            await self._database.write(settings.put, _last_of(home), file.text)
        return True

    async def _ask(self, home: Repository, file: ProjectFile, asker: Asker) -> bool:
        name = home.project.name
        text = f"Use this {NAME} of {name}? Its commands will run as the gateway's user.\n\n{file.text}"
        text = text if file.text else f"The {NAME} of {name} is gone or empty. Stop requiring its checks?"
        ask = Ask(kind="permission", text=text, options=_OPTIONS)
        asking = asyncio.ensure_future(asker.ask_operator(ask, file.digest))
        try:
            while not (await asyncio.wait([asking], timeout=_LOOK_SECS))[0]:
                if file.text and await self._is_in_force(home, file):
                    await asker.withdraw_own()
                    return True
        finally:
            asking.cancel()
        if is_allowed := asking.result().decision == "allow":
            await self._database.write(settings.put, _last_of(home), file.text)
            await self._database.write(settings.put, f"allowed/{file.digest}", name)
        return is_allowed


def _last_of(home: Repository) -> str:
    return f"last allowed/{hashlib.sha256(os.fsencode(home.git_dir)).hexdigest()}"
