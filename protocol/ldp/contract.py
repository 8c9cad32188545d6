"""Delegation contracts: what a caller expects of a task."""

from datetime import datetime
from typing import Annotated, Literal, cast

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from protocol.jsontext import NULL
from protocol.ldp.envelope import read_part
from protocol.ldp.identity import Amount, Count

Moment = Annotated[datetime, Meta(tz=True)]


class Budget(Struct, frozen=True):
    max_tokens: Count | None = None
    max_cost_usd: Amount | None = None


class Policy(Struct, frozen=True):
    failure_policy: Literal["fail_open", "fail_closed"] = "fail_open"
    budget: Budget | None = None
    safety_constraints: tuple[str, ...] = ()
    max_delegation_depth: Count | None = None


class Contract(Struct, frozen=True):
    contract_id: str | None = None
    objective: str = ""
    success_criteria: tuple[str, ...] = ()
    policy: Policy = Policy()
    deadline: Moment | None = None
    created_at: Moment | None = None


_CONTRACT = Decoder(Contract)


def read_contract(value: Raw) -> Contract | None:
    return None if value == NULL else cast(Contract, read_part(value, _CONTRACT, "contract"))
