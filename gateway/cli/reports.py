"""`ldp-gateway delegates` and `ldp-gateway usage`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.command import Console, Owner
from gateway.cli.terminal import print_table

if TYPE_CHECKING:
    from gateway.client import Usage


async def delegates(console: Console) -> None:
    """List delegates with their skills and health."""
    found = await console.client.delegates()
    if not console.printed_json({"items": found, "next": None}):
        rows = [(d.name, d.kind, d.health, d.active_sessions, ", ".join(d.skills) or None, d.problem) for d in found]
        print_table(("NAME", "KIND", "HEALTH", "SESSIONS", "SKILLS", "PROBLEM"), rows, "no delegates")


async def usage(
    console: Console,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    delegate: Annotated[str | None, typer.Option(help="Only this delegate's.")] = None,
    since: Annotated[datetime | None, typer.Option(help="In local time.")] = None,
    caller: Owner = None,
) -> None:
    """Total the tokens and cost that delegates have reported. A dash is unknown."""
    totals = await console.client.usage(session=session, delegate=delegate, caller=caller, since=since)
    if not console.printed_json(totals):
        rows = [(line.caller, line.delegate, line.model, *_figures(line.usage)) for line in totals.ledger]
        header = ("CALLER", "DELEGATE", "MODEL", "INPUT", "OUTPUT", "CACHED", "TOKENS", "USD")
        print_table(header, rows and [*rows, ("total", "", "", *_figures(totals))], "no usage was reported")


def usage_line(used: "Usage | None") -> str:
    tokens, cost = _figures(used)[3:] if used else (None, None)
    return ", ".join(filter(None, (tokens and f"{tokens} tokens", cost and f"${cost}")))


def _figures(used: "Usage") -> tuple[str | None, ...]:
    counts = (used.input_tokens, used.output_tokens, used.cached_tokens, used.total_tokens)
    return *(None if n is None else f"{n:,}" for n in counts), None if used.cost_usd is None else f"{used.cost_usd:.4f}"
