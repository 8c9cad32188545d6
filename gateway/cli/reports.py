"""`ldp-gateway delegates`, `usage` and `audit`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import astuple

from gateway.cli import places
from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.prefixes import SessionFilter
from gateway.cli.terminal import local_time, note, one_line, print_table

if TYPE_CHECKING:
    from gateway.client import Usage
    from gateway.model.routes import SkillStanding


async def delegates(console: Console) -> None:
    """List delegates with their skills and health."""
    found = await console.client.delegates()
    if not console.printed_json({"items": found, "next": None}):
        rows = [
            (
                one.name,
                one.kind,
                "yes" if one.sandboxed else "no" if one.kind == "acp" else None,
                one.health,
                one.active_sessions,
                skill,
                *_standing(one.standing.get(skill or "")),
                one.problem,
            )
            for one in found
            for skill in (*one.skills,) or (None,)
        ]
        header = (
            "NAME",
            "KIND",
            "SANDBOX",
            "HEALTH",
            "SESSIONS",
            "SKILL",
            "TASKS",
            "SUCCESS",
            "QUALITY",
            "MS",
            "USD",
            "PASSED",
            "USD/PASS",
            "PROBLEM",
        )
        print_table(header, rows, "no delegates")
        note("figures are claimed / observed")
        for one in found:
            for option in filter(lambda option: option.choices, one.options):
                choices = " | ".join(f"{choice}{'*' * (choice == option.value)}" for choice in option.choices)
                print(one_line(f"{one.name} {option.id}: {choices}", 2000))
        if any(one.options for one in found):
            note("* is the agent's default; choose with --model, --mode or --option KEY=VALUE")
        if unknown := [one.name for one in found if one.kind == "acp" and one.health != "healthy" and not one.options]:
            note(f"the options of {', '.join(unknown)} are known after a first task")


def _standing(standing: "SkillStanding | None") -> tuple[object, ...]:
    if standing is None:
        return (None,) * 7
    pairs = zip(astuple(standing.claimed), astuple(standing.observed), strict=True)
    figures = [" / ".join("-" if figure is None else f"{figure:g}" for figure in pair) for pair in pairs]
    passed = None if standing.pass_rate is None else f"{standing.pass_rate:.0%} of {standing.checked}"
    return standing.tasks, standing.success_rate, *figures, passed, standing.cost_per_pass_usd


async def usage(
    console: Console,
    session: SessionFilter = None,
    delegate: Annotated[str | None, typer.Option(help="Only this delegate's.")] = None,
    project: places.ProjectFilter = None,
    since: Annotated[datetime | None, typer.Option(help="In local time.")] = None,
    caller: Owner = None,
) -> None:
    """Total the tokens and cost that delegates have reported. A dash is unknown."""
    project = await places.read_project(console.client, project)
    totals = await console.client.usage(session=session, delegate=delegate, caller=caller, since=since, project=project)
    if not console.printed_json(totals):
        rows = [(line.caller, line.delegate, line.model, *_figures(line.usage)) for line in totals.ledger]
        header = ("CALLER", "DELEGATE", "MODEL", "INPUT", "OUTPUT", "CACHED", "TOKENS", "USD")
        sums = [(f"project {name}", "", "", *_figures(used)) for name, used in sorted(totals.by_project.items())]
        print_table(header, rows and [*rows, *sums, ("total", "", "", *_figures(totals))], "no usage was reported")


async def audit(
    console: Console,
    session: SessionFilter = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List who answered, cancelled, closed, merged, pushed, reverted or updated, newest first."""
    page = await console.client.audit(session=session, caller=caller, limit=limit, cursor=cursor)
    if not console.printed_json(page):
        rows = [(local_time(e.at), e.by, e.action, e.caller, e.session, e.subject, e.detail) for e in page.items]
        header = ("AT", "BY", "ACTION", "CALLER", "SESSION", "SUBJECT", "DETAIL")
        print_table(header, rows, "nothing was recorded", page.next)


def usage_line(used: "Usage | None") -> str:
    tokens, cost = _figures(used)[3:] if used else (None, None)
    return ", ".join(filter(None, (tokens and f"{tokens} tokens", cost and f"${cost}")))


def _figures(used: "Usage") -> tuple[str | None, ...]:
    counts = (used.input_tokens, used.output_tokens, used.cached_tokens, used.total_tokens)
    return *(None if n is None else f"{n:,}" for n in counts), None if used.cost_usd is None else f"{used.cost_usd:.4f}"
