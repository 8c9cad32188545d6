"""An agent's own settings, such as its model."""

from typing import Annotated

from msgspec import Meta, Struct, field

MODE = "mode"
Value = Annotated[str, Meta(max_length=256)] | bool
Options = Annotated[dict[Annotated[str, Meta(min_length=1, max_length=100)], Value], Meta(max_length=32)]


class AgentOption(Struct, frozen=True, kw_only=True):
    """One that an agent offers. A caller names it by its `id` or its `category`."""

    id: str
    name: str = ""
    category: str | None = None
    value: str | bool | None = None
    choices: list[str | bool] = field(default_factory=list)
