"""Reading the options that an agent offers, and finding the one that a caller means."""

from collections.abc import Sequence
from typing import Any

from gateway.model.options import MODE, AgentOption, Value
from protocol.acp.messages import objects
from protocol.jsontext import dig

_CATEGORIES = {"effort": "thought_level"}
_SWITCHES: dict[object, tuple[object, ...]] = {True: (True, "on", "true"), False: (False, "off", "false")}
_MOST_OPTIONS, _MOST_VALUES = 200, 5000


def read(holder: dict[str, Any]) -> list[AgentOption]:
    offered = objects(holder.get("configOptions"))[:_MOST_OPTIONS]
    found = [_option(one) for one in offered if isinstance(one.get("id"), str)]
    for id, current, listed, key in (
        ("model", "currentModelId", "availableModels", "modelId"),
        (MODE, "currentModeId", "availableModes", "id"),
    ):
        if isinstance(value := dig(holder, f"{id}s", current), str) and not find(found, id):
            choices = _values(objects(dig(holder, f"{id}s", listed)), key)
            found.append(AgentOption(id=id, name=id, category=id, value=value, choices=choices, legacy=True))
    return found


def find(options: Sequence[AgentOption], key: str) -> AgentOption | None:
    by_category = (one for one in options if one.category == _CATEGORIES.get(key, key))
    return next((one for one in options if one.id == key), None) or next(by_category, None)


def value_of(options: Sequence[AgentOption], key: str) -> str | None:
    return option.value if (option := find(options, key)) and isinstance(option.value, str) else None


def is_mode(option: AgentOption) -> bool:
    return MODE in (option.id, option.category)


def choice_for(option: AgentOption, value: Value) -> Value | None:
    """A switch may be given as a boolean or as a word, whichever the agent wants."""
    alike = next((group for group in _SWITCHES.values() if value in group), ())
    return value if value in option.choices else next((one for one in option.choices if one in alike), None)


def in_words(values: Sequence[object]) -> str:
    return f"{', '.join(str(one).lower() if isinstance(one, bool) else str(one) for one in values) or 'none':.2000}"


def _option(given: dict[str, Any]) -> AgentOption:
    listed = objects(given.get("options"))
    choices = _values([one for entry in listed for one in objects(entry.get("options")) or [entry]], "value")
    value, category = given.get("currentValue"), given.get("category")
    return AgentOption(
        id=given["id"][:100],
        name=str(given.get("name") or "").strip()[:100],
        category=category[:100] if isinstance(category, str) else None,
        value=value if isinstance(value, str | bool) else None,
        choices=[True, False] if given.get("type") == "boolean" else choices,
    )


def _values(entries: list[dict[str, Any]], key: str) -> list[str | bool]:
    return [value for one in entries[:_MOST_VALUES] if isinstance(value := one.get(key), str) and len(value) <= 256]
