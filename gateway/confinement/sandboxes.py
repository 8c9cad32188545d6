"""The sandboxes of one gateway, as its config has them now. All but `line` blocks."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from urllib.parse import urlsplit

from gateway.agents.agent import Agent
from gateway.config.schema import AcpDelegateSettings, Config, McpServer, Sandbox
from gateway.confinement import guards, hidden, state, toolchains
from gateway.confinement.box import Box
from gateway.confinement.line import Line
from gateway.model import disk, hosts
from gateway.model.hosts import Target
from gateway.model.workspaces import WorkspaceRecord
from gateway.processes.sandbox.confine import Plan, bubblewrap, confine, offline
from gateway.processes.sandbox.view import Unavailable, View
from gateway.processes.spec import LaunchSpec

_NOBODY = "65534"


class Sandboxes:
    def __init__(
        self, config: Config, lines: Path, tool_socket: Path | None = None, *, scratch: Path | None = None
    ) -> None:
        """Folders in `scratch` have their boxes there. A gateway with a /tmp of its own would sweep those away."""
        self._config = config
        self._scratch = scratch and scratch.resolve()
        self._lines = lines.absolute()
        self._sockets = [tool_socket] if tool_socket else []

    def line(self, name: str | None = None) -> Line:
        """A new one, or that of a sandbox which an earlier gateway left."""
        return Line(self._lines / (name or token_hex(8)))

    def clear_lines(self) -> None:
        """At a start. Those that are still wanted are opened again."""
        shutil.rmtree(self._lines, ignore_errors=True)

    def settings_for(self, workspace: WorkspaceRecord) -> AcpDelegateSettings | None:
        """Whose sandbox a worktree's commands run in. It stays confined, whatever becomes of that delegate."""
        if (name := Box.of(workspace).delegate) is None:
            return None
        agents = (one for one in self._config.delegates if isinstance(one, AcpDelegateSettings))
        found = next((one for one in agents if one.name == name and one.sandbox), None)
        return found or AcpDelegateSettings(name=name, sandbox=Sandbox())

    def confine(
        self,
        spec: LaunchSpec,
        settings: AcpDelegateSettings,
        workspace: WorkspaceRecord | None,
        line: Line,
        agent: type[Agent] | None = None,
    ) -> LaunchSpec:
        """Without an `agent`, it is a project's command, which gets no login or provider. Raises `Unavailable`."""
        assert settings.sandbox
        with _failing_closed():
            env, folder, wanted = with_home(spec.env), spec.cwd.resolve(), settings.sandbox
            if (home := Path(env["HOME"]).resolve()).is_relative_to(folder):
                raise Unavailable(f"it would be able to write the whole home, {home}; have it work in a folder there")
            is_made = workspace is not None and not workspace.in_place
            box = Box.of(workspace) if workspace and is_made else self._box_of(folder)
            box.make()
            servers = self._servers_of(settings) if agent else []
            commands = [spec.command, *(server.command for server in servers if server.command)]
            programs = [word for one in commands for word in (_found(one[0], env), *one[1:])]
            view = self._view(env, programs, box, workspace, wanted)
            for program in (Path(word) for word in programs if word.startswith("/") and os.path.isfile(word)):
                if view.hides(program) and not program.is_relative_to(folder):
                    raise Unavailable(f"{program} is in a folder that no sandbox is shown; install it elsewhere")
            _give_caches(view, home, box, wanted)
            view.insist(folder, writable=True)
            records = folder / ".git" if (is_users := self._is_users(folder, is_made)) else None
            if workspace and workspace.git_dir:
                records = _give_git(view, box, Path(workspace.git_dir))
            logins: list[tuple[Path, Path]] = []
            for number, one in enumerate(agent.state(env) if agent else ()):
                logins += state.give(view, one, box.path / "state" / f"{settings.name}-{number}")
            for path in self._sockets:
                view.scratch(path.parent)
            guarded = guards.guard(view, folder, box, records, is_users=is_users)
            if agent and agent.installs_into:
                guards.lend(view, folder / agent.installs_into, box.path / "state" / agent.installs_into)
            plan = Plan(
                view=view,
                line=line.path,
                lock=box.path,
                guarded=[*guarded.items()],
                hosts=[*filter(None, map(hosts.parse, wanted.network)), *_provider(agent, env, servers)],
                unneeded=agent.unneeded_hosts if agent else (),
                sockets=self._sockets if agent else (),
                logins=logins,
            )
            return confine(LaunchSpec(spec.command, env | (agent.when_confined(env) if agent else {}), folder), plan)

    def around_git(
        self, env: Mapping[str, str], workspace: WorkspaceRecord, shown: Iterable[Path], writable: Iterable[Path]
    ) -> list[str]:
        """What to put before the gateway's own git, for a worktree that an agent could change under it."""
        with _failing_closed():
            settings, box, env = self.settings_for(workspace), Box.of(workspace), with_home(env)
            read = settings.sandbox.read if settings and settings.sandbox else ()
            view = self._view(
                env, [_found("git", env), bubblewrap()], box, workspace, Sandbox(read=read, home="hidden")
            )
            for path in shown:
                view.insist(path)
            for path in writable:
                view.insist(path, writable=True)
            # Root without its powers could not start the sandbox of a filter inside this one.
            return [*offline(view, Path("/")), *(("--uid", _NOBODY) if os.geteuid() == 0 else ())]

    def _view(
        self,
        env: Mapping[str, str],
        programs: Sequence[str],
        box: Box,
        workspace: WorkspaceRecord | None,
        wanted: Sandbox,
    ) -> View:
        view, home = View(), Path(env["HOME"])
        whole_home = [home] if wanted.home == "read" and home != home.parent else []
        for path in (*toolchains.SYSTEM, *toolchains.of(env, programs), *whole_home, *wanted.read):
            view.show(path)
        for path in wanted.write:
            view.show(path, writable=True)
        for path in {*hidden.of_user(env), *hidden.of_user(with_home(os.environ))}:
            view.hide(path, ahead=True)
        for path in (*hidden.of_gateway(self._config), *hidden.sockets(), box.workspace_dir):
            view.hide(path)
        if workspace and workspace.git_dir:
            view.hide(git_dir.parent if (git_dir := Path(workspace.git_dir)).name == ".git" else git_dir)
        view.scratch(Path("/tmp"))
        view.scratch(Path("/var/tmp"))
        return view

    def _box_of(self, folder: Path) -> Box:
        scratch = self._scratch
        return Box(scratch if scratch and scratch in folder.parents else self._config.gateway.workspace_dir, folder)

    def _is_users(self, folder: Path, is_made: bool) -> bool:
        return not (is_made or folder.is_relative_to(self._config.gateway.workspace_dir.resolve()))

    def _servers_of(self, settings: AcpDelegateSettings) -> list[McpServer]:
        """Any that it may be given, as a spare starts before its session's preset is known."""
        names = {*settings.mcp_servers, *(name for preset in self._config.presets for name in preset.mcp_servers)}
        return [server for server in self._config.mcp_servers if server.name in names]


def _give_caches(view: View, home: Path, box: Box, wanted: Sandbox) -> None:
    for name in toolchains.CACHES:
        if home / name not in wanted.read and not any(map((home / name).is_relative_to, wanted.write)):
            (own := box.path / "caches" / name.replace("/", "-")).mkdir(0o700, parents=True, exist_ok=True)
            view.insist(home / name, own, writable=True)


def _give_git(view: View, box: Box, git_dir: Path) -> Path:
    """Returns where the folder's `.git` leads. Its mirror is there, and nothing of the project's own repository."""
    view.insist(own_dir := git_dir / "worktrees" / box.folder.name, box.git_dir, writable=True)
    view.insist(box.history_of(git_dir))
    for name, source in (("modules", own_dir / "modules"), ("git-crypt", git_dir / "git-crypt")):
        if source.is_dir():
            view.insist(own_dir / name, source, resolve=False)
    return own_dir


def _provider(agent: type[Agent] | None, env: Mapping[str, str], servers: Sequence[McpServer]) -> Iterator[Target]:
    """A URL in its settings is as explicit as an entry."""
    if agent:
        yield from filter(None, (hosts.parse(host, 443) for host in agent.hosts(env)))
        urls = [value for name, value in env.items() if name.endswith("_BASE_URL")]
        urls += [url for one in agent.state(env) for url in state.base_urls(one)]
        for url in (*urls, *(server.url.value for server in servers if server.url)):
            if (parts := urlsplit(url)).scheme in ("http", "https") and "*" not in parts.netloc:
                yield from filter(
                    None, [hosts.parse(parts.netloc.rpartition("@")[2], 443 if parts.scheme == "https" else 80)]
                )


def _found(program: str, env: Mapping[str, str]) -> str:
    return shutil.which(program, path=env.get("PATH")) or program


def with_home(env: Mapping[str, str]) -> dict[str, str]:
    return {**env, "HOME": env.get("HOME") or str(Path.home())}


@contextmanager
def _failing_closed() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and disk.retry_after_for(error) is not None:
            raise  # there is nothing to correct, and the task waits for room
        raise Unavailable(f"{error}; correct that, or what `sandbox` names") from None
