"""Projects, by name or by path, and who may use them."""

import os
from pathlib import Path

from gateway.config.schema import Caller, Config, Project
from gateway.core.cluster.peers import Peers
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionRecord
from gateway.workspaces.git import Git
from gateway.workspaces.repository import top_of


class Projects:
    def __init__(self, config: Config, peers: Peers) -> None:
        self._config = config
        self._peers = peers

    def is_path(self, name: str) -> bool:
        looks_so = name in (".", "..") or name.startswith(("/", "./", "../", "~"))
        return looks_so and name not in self._peers.projects

    def check(self, caller: Caller, project: str | None, cwd: str | None = None) -> None:
        """It does not look at the disk."""
        for key, path in (("project", project if project and self.is_path(project) else None), ("cwd", cwd)):
            if path is not None and not caller.operator:
                raise Refusal(Code.FORBIDDEN, f"{key}: only an operator may name a folder; name a project instead")
            if path is not None and not (path.startswith("/") and path.isprintable()):
                raise Refusal(Code.INVALID_MESSAGE, f"{key}: give an absolute path on the gateway's host")
        if not (project is None or self.is_path(project) or project in (usable := self._peers.projects_of(caller))):
            known = ", ".join(usable) or "none"
            advice = "; one that is new in the config needs a reload or a restart" if caller.operator else ""
            raise Refusal(
                Code.PROJECT_NOT_FOUND, f"this caller has no project {project!r:.300}; it has: {known}{advice}"
            )

    def check_session(self, caller: Caller, session: SessionRecord) -> None:
        self.check(caller, session.project, session.cwd)

    def named(self, name: str | None) -> Project:
        if name and self.is_path(name):
            return Project(name=name, path=Path(name))
        if (project := self._config.project(name or "")) is None:
            raise Refusal(Code.PROJECT_NOT_FOUND, f"the project {name} is no longer configured")
        return project

    def name_of(self, git: Git, path: str) -> str:
        """One for each repository, from whichever of its folders. This blocks."""
        top = top_of(git, path)
        return next((one.name for one in self._config.projects if os.path.realpath(one.path) == top), top)
