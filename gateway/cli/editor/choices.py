"""The delegate and its options, as ACP's config options and modes."""

from collections.abc import Sequence
from typing import Any

from gateway.cli.editor.connection import FAILED, EditorError
from gateway.client import DelegateStatus, Session
from gateway.model.options import MODE, AgentOption, Options
from protocol.acp.jsonrpc import INVALID_PARAMS

DELEGATE, ROUTED = "delegate", "(routed)"


def able(delegates: Sequence[DelegateStatus], skill: str | None) -> list[DelegateStatus]:
    """The bundled `echo` comes last."""
    if found := [one for one in delegates if (skill in one.skills if skill else one.skills)]:
        return sorted(found, key=lambda one: one.name == "echo")
    offered = ", ".join(dict.fromkeys(name for one in delegates for name in one.skills)) or "none"
    raise EditorError(FAILED, f"no delegate offers {repr(skill) if skill else 'a skill'}; the skills are: {offered}")


class Choices:
    def __init__(self, session: Session, delegates: Sequence[DelegateStatus], skill: str | None) -> None:
        self._session = session
        self._able = able(delegates, skill)
        only = self._able[0] if len(self._able) == 1 or not skill else None
        self.delegate = next((one for one in self._able if one.name == session.delegate), only)
        skills = self.delegate.skills if self.delegate else []
        self.skill = skill or (session.skill if session.skill and session.skill in skills else skills[0])
        self._options = [one for one in (self.delegate.options if self.delegate else ()) if one.id != DELEGATE]

    @property
    def config_options(self) -> list[dict[str, Any]]:
        """Editors show the category `model` best, so the delegate has it until its own models are known."""
        own = [
            _select(one.id, one.name or one.id, one.category, self._value_of(one), values)
            for one in self._options
            if (values := _values_of(one))
        ]
        names = [*[ROUTED] * (self.delegate is None), *(one.name for one in self._able)]
        category = None if any(one.category == "model" for one in self._options) else "model"
        return [_select(DELEGATE, "Delegate", category, self.delegate.name if self.delegate else ROUTED, names), *own]

    @property
    def modes(self) -> dict[str, Any] | None:
        if not ((mode := self._option(MODE)) and (values := _values_of(mode))):
            return None
        return {"currentModeId": self._value_of(mode), "availableModes": [{"id": one, "name": one} for one in values]}

    def check_delegate(self, name: str) -> None:
        if name not in (names := [one.name for one in self._able]):
            raise EditorError(INVALID_PARAMS, f"the delegate must be one of: {', '.join(names)}")

    def with_option(self, id: str, value: str) -> Options:
        """The session's options. Those of an agent that has yet to run are not known, so it judges them itself."""
        if (option := self._option(id)) is None and self._options:
            raise EditorError(INVALID_PARAMS, f"there is no option {id!r:.100}")
        if option and value not in _values_of(option):
            raise EditorError(INVALID_PARAMS, f"{id} must be one of: {', '.join(_values_of(option))}")
        names = (option.id, option.category) if option else (id,)
        others = {key: one for key, one in self._session.options.items() if key not in names}
        chosen = value == "true" if option and isinstance(option.value, bool) else value
        return others | {MODE if MODE in names else names[0] or id: chosen}

    def doubtful(self) -> list[str]:
        """Of the session's options, those to drop after the agent has refused one."""
        keys = list(self._session.options)
        gone = [key for key in keys if self._options and not self._option(key)]
        return (
            gone or [key for key in keys if key not in (MODE, "model")] or [key for key in keys if key != MODE] or keys
        )

    def _option(self, name: str) -> AgentOption | None:
        return next((one for key in ("id", "category") for one in self._options if getattr(one, key) == name), None)

    def _value_of(self, option: AgentOption) -> str:
        chosen = [one for key, one in self._session.options.items() if key in (option.id, option.category)]
        value, values = _as_text(chosen[-1] if chosen else option.value), _values_of(option)
        return value if value in values else values[0]


def _values_of(option: AgentOption) -> list[str]:
    """A switch is a choice of two too, which every editor can show."""
    return ["true", "false"] if isinstance(option.value, bool) else list(map(_as_text, option.choices))


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _select(id: str, name: str, category: str | None, value: str, values: Sequence[str]) -> dict[str, Any]:
    options = [{"value": one, "name": one} for one in values]
    return {"id": id, "name": name, "category": category, "type": "select", "currentValue": value, "options": options}
