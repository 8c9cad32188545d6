"""Setting an agent up before a prompt: the greeting, the login, its session and its mode."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from gateway import __version__
from gateway.agents.agent import Agent
from gateway.background import Signal
from gateway.config.schema import APP
from gateway.links.acp import options
from gateway.links.acp.connection import Connection
from gateway.links.link import NotSent
from gateway.model.codes import Code, failure
from gateway.model.options import MODE, AgentOption, Value
from protocol.acp import messages
from protocol.acp.jsonrpc import RpcError
from protocol.jsontext import dig, salvage

_ANNOUNCEMENT_SECS = 2


class Announced(Struct):
    """What an agent has said of itself."""

    greeting: dict[str, Any] = field(default_factory=dict)  # its answer to `initialize`
    model: str | None = None
    mode: str | None = None
    mode_option: str | None = None  # the config option that sets it, if it has no modes
    commands: list[dict[str, Any]] | None = None
    options: list[AgentOption] = field(default_factory=list)
    initial: dict[str, str | bool] = field(default_factory=dict)  # of the options that a task has set
    chosen_mode: str | None = None  # by the last task, in place of the asking mode

    @property
    def info(self) -> messages.AgentInfo:
        return salvage(messages.AgentInfo, self.greeting.get("agentInfo"))


class Setup:
    def __init__(self, name: str, connection: Connection) -> None:
        self.announced = Announced()
        self._name = name
        self._connection = connection
        self._has_commands = Signal()
        self.redact = connection.redact

    async def greet(self, agent: Agent) -> None:
        greeting = await self._connection.request(
            "initialize", messages.initialize(APP, __version__, agent.capabilities)
        )
        if (version := greeting.get("protocolVersion")) != messages.PROTOCOL_VERSION:
            problem = f"agent {self._name} speaks ACP version {version!s:.20}, and the gateway version 1"
            raise NotSent(failure(Code.AGENT_FAILED, problem))
        self.announced.greeting = greeting

    async def new_session(self, params: dict[str, Any], auth_method: str | None) -> str:
        opened = await self._open("session/new", params, auth_method)
        if not isinstance(session := opened.get("sessionId"), str):
            raise NotSent(failure(Code.AGENT_FAILED, f"agent {self._name} opened a session with no id"))
        return session

    async def reopen(self, session: str, params: dict[str, Any], auth_method: str | None) -> str | None:
        """Returns why it could not, if so."""
        lost = "it can neither resume nor load a session"
        for method in messages.reopen_methods(self.announced.greeting):
            try:
                await self._open(method, {"sessionId": session, **params}, auth_method)
                return None
            except RpcError as error:
                if error.code == messages.AUTH_REQUIRED:
                    raise
                lost = self._connection.redact(f"{method} failed: {error}")
        return lost

    async def ensure_mode(self, session: str, mode: str | None) -> None:
        if not mode or mode == self.announced.mode:
            return
        try:
            if option := self.announced.mode_option:
                params = {"sessionId": session, "configId": option, "value": mode}
                await self._connection.request("session/set_config_option", params)
            else:
                await self._connection.request("session/set_mode", {"sessionId": session, "modeId": mode})
        except RpcError as error:
            problem = f"agent {self._name} could not be put in mode {mode!r}, so it might act without asking"
            raise NotSent(failure(Code.AGENT_MODE_FAILED, f"{problem}: {error}; check its `mode`")) from None
        self.announced.mode = mode

    async def set_option(self, session: str, option: AgentOption, value: Value) -> None:
        """Raises `RpcError`."""
        if option.legacy:
            reply = await self._connection.request("session/set_model", {"sessionId": session, "modelId": value})
        else:
            params = {"sessionId": session, "configId": option.id, "value": value}
            params |= {"type": "boolean"} if isinstance(value, bool) else {}
            reply = await self._connection.request("session/set_config_option", params)
        self._take_options(
            [replace(one, value=value) if one.id == option.id else one for one in self.announced.options]
        )
        self.note(reply)

    def restore(self, announced: Announced) -> None:
        self.announced = announced

    def note(self, update: dict[str, Any]) -> None:
        announced = self.announced
        mode = update.get("currentModeId")
        if "configOptions" in update:
            newer = options.read({"configOptions": update["configOptions"]})
            self._take_options([*newer, *(one for one in announced.options if one.legacy)])
            mode = mode or options.value_of(newer, MODE)
        announced.mode = announced.mode if mode is None else str(mode)
        if update.get("sessionUpdate") == "available_commands_update":
            announced.commands = messages.objects(update.get("availableCommands"))
            self._has_commands.set()

    async def offers(self, command: str) -> bool:
        """Agents announce their commands just after they have opened a session."""
        if self.announced.commands is None and not await self._has_commands.wait(_ANNOUNCEMENT_SECS):
            self.announced.commands = []
        return any(str(one.get("name")).split(" ")[0] == command for one in self.announced.commands or ())

    def _take_options(self, offered: list[AgentOption]) -> None:
        self.announced.options = offered
        self.announced.model = options.value_of(offered, "model") or self.announced.model

    async def _open(self, method: str, params: dict[str, Any], auth_method: str | None) -> dict[str, Any]:
        try:
            opened = await self._connection.request(method, params)
        except RpcError as error:
            # Only when it asks: to log in unasked could replace a login that the user has stored.
            if error.code != messages.AUTH_REQUIRED or auth_method is None:
                raise
            await self._log_in(auth_method)
            opened = await self._connection.request(method, params)
        self._take_options(options.read(opened))
        self.announced.initial = {}
        self.announced.mode = None  # agents forget it on load, whatever they report
        if not opened.get("modes") and (option := options.find(self.announced.options, MODE)):
            self.announced.mode_option = option.id
        return opened

    async def _log_in(self, method: str) -> None:
        try:
            await self._connection.request("authenticate", {"methodId": method})
        except RpcError as error:
            offered = ", ".join(
                str(one.get("id")) for one in messages.objects(dig(self.announced.greeting, "authMethods"))
            )
            problem = self._connection.redact(f"agent {self._name} could not log in by {method!r}: {error}")
            fix = f"check its key, and that `auth_method` is one of those that it offers: {offered or 'none':.300}"
            raise NotSent(failure(Code.AGENT_AUTH_REQUIRED, f"{problem}; {fix}")) from None
