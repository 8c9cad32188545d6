"""The kinds of delegate, and how they differ. Code asks for a trait, and never for the kind."""

from typing import Literal

from msgspec import Struct

DelegateKind = Literal["ldp", "acp", "a2a"]


# What a skill may take beside its input.
ATTACHMENTS, OPTIONS, STEERING = EXTRAS = "attachments", "options", "steering"


class Traits(Struct, frozen=True, kw_only=True):
    uses_workspace: bool = False  # it works in a folder of its node, and can be given the gateway's tools
    takes_process: bool = False  # each of its conversations counts against limits.agent_processes
    takes_turns: bool = False  # a conversation runs one task at a time
    remembers_caller: bool = False  # under `context = "caller"` too, its tasks build on each other
    has_account: bool = False  # a usage limit or a bad login that it reports is its own, and holds for every task
    discovers_skills: bool = False  # they come from the delegate itself, and may change
    may_delegate: bool = False  # sending it a task counts against a contract's max_delegation_depth


TRAITS: dict[DelegateKind, Traits] = {
    "ldp": Traits(discovers_skills=True, may_delegate=True),
    "a2a": Traits(discovers_skills=True, may_delegate=True, takes_turns=True, remembers_caller=True),
    "acp": Traits(uses_workspace=True, takes_process=True, takes_turns=True, remembers_caller=True, has_account=True),
}
