"""A repository's own `.ldp-gateway.toml` takes effect only once an operator has allowed that exact text."""

import asyncio
from collections.abc import Collection

from gateway.config.schema import Project
from gateway.core.runner.asker import Asker
from gateway.core.workspaces.workspaces import Workspaces
from gateway.model.codes import Refusal
from gateway.model.questions import Ask, Option
from gateway.store import settings
from gateway.store.engine.database import Database
from gateway.workspaces import project_file
from gateway.workspaces.project_file import NAME, ProjectFile
from gateway.workspaces.repository import Repository

_LOOK_SECS = 1  # between looks at whether it has been allowed for another task
_OPTIONS = [Option("allow", "Allow this version", "allow_once"), Option("deny", "Go without it", "reject_once")]


class Trust:
    def __init__(self, database: Database, workspaces: Workspaces) -> None:
        self._database = database
        self._workspaces = workspaces

    async def is_allowed(self, digest: str) -> bool:
        return await self._database.read(settings.get, f"allowed/{digest}") is not None

    async def settings(self, home: Repository, asker: Asker, keys: Collection[str]) -> tuple[Project, str | None]:
        """The project with what its file adds, or else with that file's digest. It asks only if `keys` would differ."""
        project = home.project
        try:
            file = await self._workspaces.stoppable(lambda: project_file.read(home))
        except Refusal as refusal:
            asker.warn("PROJECT_FILE_UNUSED", refusal.detail)
            return project, None
        if file is None or all(getattr(file.under(project), key) == getattr(project, key) for key in keys):
            return project, None
        if await self.is_allowed(file.digest) or await self._ask(project, file, asker):
            return file.under(project), None
        asker.warn("PROJECT_FILE_UNUSED", f"the project's {NAME} was not used, as no operator has allowed it")
        return project, file.digest

    async def _ask(self, project: Project, file: ProjectFile, asker: Asker) -> bool:
        text = f"Use this {NAME} of {project.name}? Its commands will run as the gateway's user.\n\n{file.text}"
        asking = asyncio.ensure_future(
            asker.ask_operator(Ask(kind="permission", text=text, options=_OPTIONS), file.digest)
        )
        try:
            while not (await asyncio.wait([asking], timeout=_LOOK_SECS))[0]:
                if await self.is_allowed(file.digest):
                    await asker.withdraw_own()
                    return True
        finally:
            asking.cancel()
        if is_allowed := asking.result().decision == "allow":
            await self._database.write(settings.put, f"allowed/{file.digest}", project.name)
        return is_allowed
