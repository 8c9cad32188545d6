"""A project's checks: which there are, running one in a worktree, and the gate that they keep."""

import hashlib
from collections.abc import Mapping

from gateway.config.schema import Project
from gateway.core.cluster.remote_calls import RemoteCalls
from gateway.core.workspaces.commands import Commands
from gateway.core.workspaces.trust import Asker, Trust
from gateway.core.workspaces.workspaces import Workspaces
from gateway.links.link import Sink
from gateway.model.checks import Check, Verdict
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionRecord
from gateway.model.workspaces import Span
from gateway.workspaces import review
from gateway.workspaces.git import shown
from gateway.workspaces.project_file import ProjectFile
from gateway.workspaces.repository import Repository
from gateway.workspaces.worktree import Worktree

_KEPT_CHARS = 8000
_KEYS = ("checks", "require_checks")
_HOW = "give the project `checks`, in the config or in .ldp-gateway.toml"


class ProjectChecks:
    def __init__(self, remote_calls: RemoteCalls, workspaces: Workspaces, commands: Commands, trust: Trust) -> None:
        self._workspaces = workspaces
        self._commands = commands
        self._trust = trust
        self._names_on = remote_calls.portable("check_names", self._names)

    async def names(self, session: SessionRecord) -> list[str]:
        """Those that may be asked for, also if their file has yet to be allowed."""
        return await self._names_on(session.workspace_node, session) if session.project and session.workspace else []

    async def chosen(
        self, session: SessionRecord, wanted: list[str] | None, asker: Asker
    ) -> tuple[Project, dict[str, str]]:
        """Each one's command. This may ask an operator. Raises `Refusal` if one that is named cannot run."""
        home = await self._workspaces.stoppable(lambda: self._workspaces.home(session))
        await self._trust.settings(home, asker, _KEYS)
        project, unallowed, problem = await self._trust.standing(home)
        known = project.checks or {}
        if problem and not wanted and home.project.checks is None:
            raise Refusal(Code.CHECKS_FAILED, f"the project's checks are not known: {problem}")
        if missing := [name for name in wanted or _proposed(home, unallowed) if name not in known]:
            cause = "no operator has allowed its .ldp-gateway.toml" if unallowed else "it no longer has them"
            raise Refusal(Code.CHECKS_FAILED, f"the project's checks cannot run, as {cause}", missing)
        return project, {name: known[name] for name in wanted or known}

    async def work_of(self, worktree: Worktree) -> Span:
        return await self._workspaces.stoppable(lambda: review.work_of(worktree))

    async def run(
        self, name: str, project: Project, worktree: Worktree, before: Span, task: str, sink: Sink
    ) -> tuple[Check, Verdict, Span]:
        """Also gives the work as it is afterwards."""
        command, revision = (project.checks or {})[name], review.revision_of(before)
        result = await self._commands.run(name, command, project, worktree.record, sink)
        problem, after = result.problem, await self.work_of(worktree)
        if not problem and after.end.tree != before.end.tree:
            changed = await self._workspaces.stoppable(lambda: worktree.git.differing(before.end.tree, after.end.tree))
            advice = "have git ignore what a check writes"
            problem = (
                f"succeeded, but that is void as files changed meanwhile ({', '.join(shown(changed)):.300}); {advice}"
            )
        output, passed = result.output[-_KEPT_CHARS:], problem is None
        check = Check(
            name=name, passed=passed, exit_code=result.exit_code, output=output, revision=revision, problem=problem
        )
        verdict = Verdict(
            name=name, passed=passed, task=task, revision=revision, tree=before.end.tree, command=_digest(command)
        )
        return check, verdict, after

    async def guard(self, session: SessionRecord, home: Repository, tree: str) -> None:
        """Refuses files that have not passed, if the project requires that."""
        project, unallowed, _ = await self._trust.standing(home)
        if unallowed and unallowed.under(home.project).require_checks and not project.require_checks:
            problem = "the project's .ldp-gateway.toml requires checks, and no operator has allowed it yet"
            how = f"run `ldp-gateway sessions check {session.id}`, or set `require_checks = false` in the config"
            raise Refusal(Code.CHECKS_FAILED, f"{problem}; {how}")
        if not (project.require_checks and session.workspace):
            return
        if not project.checks:
            raise Refusal(Code.CHECKS_FAILED, f"the project has `require_checks`, and no check; {_HOW}")
        verdicts = {(one.name, one.command): one.passed for one in session.workspace.verdicts if one.tree == tree}
        found = {name: verdicts.get((name, _digest(command))) for name, command in project.checks.items()}
        if not all(found.values()):
            lacking = [
                f"{name} ({'not run' if passed is None else 'failed'})" for name, passed in found.items() if not passed
            ]
            problem = f"the project requires its checks, and these files have not passed {', '.join(lacking)}"
            raise Refusal(Code.CHECKS_FAILED, f"{problem}; run `ldp-gateway sessions check {session.id}`")

    async def offered(self, session: SessionRecord) -> tuple[list[str], bool]:
        """Their names, and whether the project has a gate. This is for the node that has the worktree."""
        home = await self._workspaces.stoppable(lambda: self._workspaces.home(session))
        project, unallowed, _ = await self._trust.standing(home)
        has_gate = project.require_checks or (unallowed and unallowed.under(home.project).require_checks)
        return list({**(project.checks or {}), **_proposed(home, unallowed)}), bool(has_gate)

    async def _names(self, session: SessionRecord) -> list[str]:
        return (await self.offered(session))[0]


def _proposed(home: Repository, unallowed: ProjectFile | None) -> Mapping[str, str]:
    return (unallowed.under(home.project).checks if unallowed else None) or {}


def refuse_unknown(wanted: list[str] | None, known: list[str], has_project: bool) -> None:
    if not known:
        cause = (
            f"this session's project has no checks; {_HOW}" if has_project else "checks need a session with a project"
        )
        raise Refusal(Code.INVALID_MESSAGE, cause)
    if unknown := [name for name in wanted or () if name not in known]:
        raise Refusal(Code.INVALID_MESSAGE, f"there is no check {unknown[0]!r:.100}; there are: {', '.join(known)}")


def _digest(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()[:16]
