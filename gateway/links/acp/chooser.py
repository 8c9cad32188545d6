"""Putting an agent's options as a task wants them, and back once none does."""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.agents.agent import Agent
from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp import options
from gateway.links.acp.setup import Setup
from gateway.links.link import NotSent, Worksite
from gateway.model.codes import Code, failure
from gateway.model.options import MODE, AgentOption, Options, Value
from protocol.acp.jsonrpc import RpcError


def asking_mode(settings: AcpDelegateSettings, agent: type[Agent]) -> str | None:
    return agent.mode if settings.mode is None else settings.mode


def permitted_modes(settings: AcpDelegateSettings, agent: type[Agent]) -> list[str]:
    return list(dict.fromkeys(filter(None, (asking_mode(settings, agent), *settings.modes))))


def mode_objection(settings: AcpDelegateSettings, permitted: Sequence[str], mode: Value) -> str | None:
    if mode in permitted:
        return None
    choices = f"the choices are: {options.in_words(permitted)}"
    return f"callers may not put {settings.name} in mode {mode!r} (delegates.{settings.name}.modes); {choices}"


class Chooser:
    """For one session, as it is now."""

    def __init__(self, setup: Setup, session: str, settings: AcpDelegateSettings, agent: type[Agent]) -> None:
        self._setup = setup
        self._announced = setup.announced
        self._session = session
        self._settings = settings
        self._agent = agent

    @property
    def wanted_mode(self) -> str | None:
        return self._announced.chosen_mode or asking_mode(self._settings, self._agent)

    @property
    def offered(self) -> list[AgentOption]:
        """As a caller could choose them, each with the value that it has if none does."""
        permitted = permitted_modes(self._settings, self._agent)
        return [
            replace(one, choices=[*permitted], value=next(iter(permitted), None))
            if options.is_mode(one)
            else replace(one, value=self._announced.initial.get(one.id, one.value))
            for one in self._announced.options
        ]

    async def ensure_mode(self) -> None:
        await self._setup.ensure_mode(self._session, self.wanted_mode)

    def follow_mode(self) -> str | None:
        """An agent leaves a chosen mode by itself when its plan is approved, and must not be put back in it.

        Returns the mode that has taken that one's place, if any.
        """
        announced, permitted = self._announced, permitted_modes(self._settings, self._agent)
        if announced.chosen_mode in (None, announced.mode):
            return None
        announced.chosen_mode = announced.mode if announced.mode in permitted else next(iter(permitted), None)
        return announced.chosen_mode

    async def apply(self, own: Options, worksite: Worksite) -> list[str]:
        """Raises `NotSent`. An option that an earlier agent took, and this one cannot, only gives a warning."""
        wanted, warnings = dict[str, Value](), list[str]()
        for key, value in (*self._settings.options.items(), *worksite.options.items(), *own.items()):
            option = options.find(self._announced.options, key)
            wanted[MODE if option and options.is_mode(option) else option.id if option else key] = value
        mode = self._take_mode(wanted)
        for id in sorted(self._announced.initial.keys() - wanted.keys(), key=self._order):
            await self._set(id, self._announced.initial[id])
            del self._announced.initial[id]
        for key in sorted(wanted, key=self._order):
            if problem := await self._set(key, wanted[key]):
                if self._is_among(key, own) or not (
                    worksite.has_tried_options and self._is_among(key, worksite.options)
                ):
                    is_default = not self._is_among(key, own | worksite.options)
                    fix = f"; correct delegates.{self._settings.name}.options" if is_default else ""
                    raise NotSent(failure(Code.INVALID_OPTION, problem + fix))
                warnings.append(f"this session's option {key} could not be applied: {problem}")
        self._announced.chosen_mode = mode
        await self.ensure_mode()
        return warnings

    def _take_mode(self, wanted: dict[str, Value]) -> str | None:
        """A mode bounds what the agent may do, so a task never runs in another than was asked for."""
        if (mode := wanted.pop(MODE, None)) is None:
            return None
        permitted, offered = permitted_modes(self._settings, self._agent), self._announced.options
        if objection := mode_objection(self._settings, permitted, mode):
            raise NotSent(failure(Code.INVALID_OPTION, objection))
        if beside := options.find(offered, self._agent.mode_like_option or ""):
            if mode in beside.choices:
                wanted[beside.id] = mode
                return None
            wanted.setdefault(beside.id, beside.choices[0])
        if (option := options.find(offered, MODE)) and mode not in option.choices:
            choices = options.in_words([one for one in permitted if one in option.choices])
            problem = f"agent {self._settings.name} has no mode {mode!r}; the choices are: {choices}"
            raise NotSent(failure(Code.INVALID_OPTION, problem))
        return str(mode)

    def _order(self, key: str) -> bool:
        """The model comes first, as the other choices depend on it."""
        return not ((option := options.find(self._announced.options, key)) and "model" in (option.id, option.category))

    def _is_among(self, key: str, given: Options) -> bool:
        option = options.find(self._announced.options, key)
        return key in given or any(option and options.find(self._announced.options, one) is option for one in given)

    async def _set(self, key: str, value: Value) -> str | None:
        """Returns why it could not."""
        name, offered = f"agent {self._settings.name}", self._announced.options
        if (option := options.find(offered, key)) is None or options.is_mode(option):
            return f"{name} has no option {key!r}; the choices are: {options.in_words([one.id for one in offered])}"
        if (choice := options.choice_for(option, value)) is None:
            return f"{name} has no {option.id} {value!r}; the choices are: {options.in_words(option.choices)}"
        if option.value is not None:
            self._announced.initial.setdefault(option.id, option.value)
        if choice != option.value:
            try:
                await self._setup.set_option(self._session, option, choice)
            except RpcError as error:
                return self._setup.redact(f"{name} refused {option.id} {value!r}: {error}")
        return None
