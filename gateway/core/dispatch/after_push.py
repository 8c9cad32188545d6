"""The task that runs a project's `after_push`."""

from gateway.core.dispatch.own import OwnWork
from gateway.core.workspaces.commands import Commands
from gateway.core.workspaces.projects import Projects
from gateway.links.link import Job, Outcome
from gateway.model.codes import Code, Refusal, failure
from gateway.store.engine.database import Database, StoreUnavailable
from gateway.store.sessions import sessions
from protocol import jsontext


class AfterPush(OwnWork):
    can_resume = False

    def __init__(self, database: Database, projects: Projects, commands: Commands) -> None:
        self._database = database
        self._projects = projects
        self._commands = commands

    async def run(self, job: Job) -> Outcome:
        try:
            session = await self._database.read(sessions.find, job.task.session)
            project, workspace = self._projects.named(session.project if session else None), job.worksite.workspace
        except (Refusal, StoreUnavailable) as error:
            return Outcome(error=failure(Code.WORKSPACE_FAILED, f"`after_push` did not run: {error}"))
        if not (project.after_push and workspace):
            return Outcome(error=failure(Code.WORKSPACE_FAILED, "the project no longer has an `after_push`"))
        pushed = jsontext.loads(await job.reporter.input()) | {"base": workspace.base or ""}
        env = {f"LDP_{name.upper()}": value for name, value in pushed.items()}
        result = await self._commands.run(
            job.task.skill, project.after_push, project, workspace, job.reporter, env, for_remote=True
        )
        output = jsontext.raw({"text": result.output, "stop_reason": None, "exit_code": result.exit_code})
        if result.problem:
            problem = f"the push has arrived, but the project's {result.in_words()}"
            return Outcome(error=failure(Code.DELEGATE_FAILED, problem, output))
        return Outcome(output=output)
