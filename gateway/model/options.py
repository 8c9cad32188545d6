"""An agent's own settings, such as its model."""

from typing import Annotated

from msgspec import Meta, Struct, field

MODE = "mode"
Value = Annotated[str, Meta(max_length=256)] | bool
_MOST = 32
Options = Annotated[dict[Annotated[str, Meta(min_length=1, max_length=100)], Value], Meta(max_length=_MOST)]


class AgentOption(Struct, frozen=True, kw_only=True):
    """One that an agent offers. A caller names it by its `id` or its `category`."""

    id: str
    name: str = ""
    category: str | None = None
    value: str | bool | None = None
    choices: list[str | bool] = field(default_factory=list)
    legacy: bool = False  # the agent announces it apart from ACP's config options, and takes it by a method of its own


class TakenOptions(Struct, frozen=True):
    """What a delegate has run a task with."""

    of_session: Options | None  # unknown, after a restart
    added: Options


def merged(older: Options, newer: Options) -> Options:
    """In the order of their choosing, as two keys can name one option. Past the limit the oldest go, but no mode."""
    both = {key: value for key, value in older.items() if key not in newer} | newer
    surplus = [key for key in both if key != MODE][: max(0, len(both) - _MOST)]
    return {key: value for key, value in both.items() if key not in surplus}
