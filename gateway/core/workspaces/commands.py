"""Running a project's commands: under a keeper, within limits, and with their output in the task's log."""

import asyncio
from collections.abc import Awaitable, Mapping
from pathlib import Path

from gateway.background import Signal
from gateway.config.schema import Config, Project
from gateway.confinement.sandboxes import Sandboxes
from gateway.fairness.semaphore import FairSemaphore
from gateway.fairness.shares import current
from gateway.links.acp.network import NetworkRequests
from gateway.links.link import Sink
from gateway.links.throttle import Throttle
from gateway.model import disk
from gateway.model.codes import Code, Refusal
from gateway.model.events import Kind
from gateway.model.workspaces import CommandResult, WorkspaceRecord
from gateway.processes.environment import redacted, secrets_in
from gateway.processes.keepers import Keepers
from gateway.processes.sandbox.confine import NAMESPACE_FIX
from gateway.processes.sandbox.view import Unavailable
from gateway.processes.spec import Ending, KeeperLimits, LaunchSpec
from gateway.workspaces import variables

# One stream keeps the order of its lines, and a prompt gets its end of input at once.
_SHELL = ("/bin/sh", "-c", 'exec /bin/sh -c "$0" 2>&1 </dev/null')
_LOGGED_CHARS, _TAIL_CHARS = 2**20, 16 * 1024


class Commands:
    def __init__(self, config: Config, keepers: Keepers, sandboxes: Sandboxes) -> None:
        self._limits = config.limits
        self._keepers = keepers
        self._sandboxes = sandboxes
        self._slots = FairSemaphore(lambda: config.limits.agent_processes, lambda _: config.agents_per_caller)

    async def run(
        self,
        name: str,
        command: str,
        project: Project,
        workspace: WorkspaceRecord,
        sink: Sink,
        env: Mapping[str, str] | None = None,
        *,
        for_remote: bool = False,
    ) -> CommandResult:
        """No process of it is left afterwards, also after a cancel. Raises `Refusal` if it lacks its sandbox.

        One that is `for_remote` needs the user's credentials, and so is never confined.
        """
        own = variables.of_project(project, for_remote=for_remote)
        spec = LaunchSpec((*_SHELL, command), {**variables.of_user(), **own, **(env or {})}, Path(workspace.path))
        secrets = secrets_in(variables.of_user() | own)
        if for_remote or not (settings := await asyncio.to_thread(self._sandboxes.settings_for, workspace)):
            return await self._run(name, command, spec, secrets, sink)
        line, requests = self._sandboxes.line(), NetworkRequests(lambda: settings, lambda: sink)
        requests.begin(can_be_rejoined=False)
        try:
            line.open(requests.decide)
            spec = await asyncio.to_thread(self._sandboxes.confine, spec, settings, workspace, line)
            result = await self._run(name, command, spec, secrets, sink)
            if line.has_failed:
                raise Unavailable(f"it {result.problem}; {NAMESPACE_FIX}")
            return result
        except (Unavailable, OSError) as error:
            if isinstance(error, OSError) and (secs := disk.retry_after_for(error)) is not None:
                detail = f"the project's {name} could not be started: {error}"
                raise Refusal(Code.WORKSPACE_FAILED, detail, retry_after=secs) from None
            raise Refusal(Code.SANDBOX_UNAVAILABLE, f"the project's {name} has no sandbox, as {error}") from None
        finally:
            line.close()
            requests.close()

    async def _run(self, name: str, command: str, spec: LaunchSpec, secrets: list[str], sink: Sink) -> CommandResult:
        await self._slots.acquire(caller := current.get().share.caller)
        output = _Output(name, sink, secrets, self._limits.output_bytes)
        sink.emit(Kind.COMMAND_STARTED, {"name": name, "command": redacted(command, secrets)})
        following = asyncio.ensure_future(self._follow(spec, output))
        try:
            await asyncio.shield(following)
        finally:
            output.stop("was stopped")
            await asyncio.wait([following])
            self._slots.release(caller)
            result = CommandResult(name=name, exit_code=output.exit_code, problem=output.problem, output=output.close())
            sink.emit(Kind.COMMAND_ENDED, {"name": name, "exit_code": result.exit_code, "problem": result.problem})
        return result

    async def _follow(self, spec: LaunchSpec, output: "_Output") -> None:
        """It is never cancelled, as the command runs before its keeper has answered."""
        limits = self._limits
        try:
            process = await self._keepers.start(
                spec, KeeperLimits(limits.agent_line_bytes, limits.output_bytes, 0), output
            )
        except OSError as error:
            output.stop(f"could not be started: {error}")
            return
        await output.over.wait(limits.command_secs)
        output.stop(f"ran for {limits.command_secs:g} s (limits.command_secs)")
        await process.stop()


class _Output:
    """A `Listener`. The log gets the start of a long output as it comes, and its end at the close."""

    def __init__(self, name: str, sink: Sink, secrets: list[str], most_bytes: int) -> None:
        self.over = Signal()
        self.problem: str | None = None
        self.exit_code: int | None = None
        self._name = name
        self._sink = sink
        self._secrets = secrets
        self._most_bytes = most_bytes
        self._throttle = Throttle(current.get().share)
        self._lines: list[bytes] = []
        self._bytes = self._chars = 0
        self._tail = ""

    def on_line(self, number: int, line: bytes) -> None:
        if self._bytes <= self._most_bytes:
            self._lines.append(line)
            self._bytes += len(line) + 1

    def on_batch(self, unfinished_bytes: int, secs: float) -> Awaitable[None] | None:
        self._pass_on()
        if self._bytes > self._most_bytes:
            self.stop(f"wrote more than {self._most_bytes} bytes (limits.output_bytes)")
        return self._throttle.after_batch(unfinished_bytes, secs, self._sink)

    def on_end(self, ending: Ending) -> None:
        if not self.over.is_set:
            self.exit_code = ending.status
            self.stop(None if ending.status == 0 else ending.description)

    def stop(self, problem: str | None) -> None:
        """The first cause counts."""
        if not self.over.is_set:
            self.problem = problem
            self.over.set()

    def close(self) -> str:
        """Returns its end."""
        self._pass_on()
        self._throttle.close()
        if (unlogged := self._chars - _LOGGED_CHARS) > 0:
            gap = f"\n[{unlogged - _TAIL_CHARS} characters are left out]\n" * (unlogged > _TAIL_CHARS)
            self._sink.emit(Kind.COMMAND_OUTPUT, {"name": self._name, "text": gap + self._tail[-unlogged:]})
        return self._tail

    def _pass_on(self) -> None:
        if self._lines:
            text = redacted(b"\n".join([*self._lines, b""]).decode(errors="replace"), self._secrets)
            if logged := text[: max(0, _LOGGED_CHARS - self._chars)]:
                self._sink.emit(Kind.COMMAND_OUTPUT, {"name": self._name, "text": logged})
            self._lines, self._chars = [], self._chars + len(text)
            self._tail = (self._tail + text)[-_TAIL_CHARS:]
