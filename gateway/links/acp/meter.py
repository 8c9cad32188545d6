"""Turning each agent's way of reporting usage into what one turn used."""

from typing import Any

from msgspec.structs import replace

from gateway.agents.agent import TokenReports
from gateway.model.usage import Usage
from protocol.acp.messages import Cost, TokenUsage
from protocol.jsontext import dig, salvage


class Meter:
    """One conversation's meter. `totals` are the agent's running totals, which outlive a process."""

    def __init__(self, reports: TokenReports, totals: Usage) -> None:
        self.totals = totals
        self.reports = reports
        self._turn = Usage()
        self._chunks = Usage()

    def note(self, update: dict[str, Any], *, replayed: bool = False) -> None:
        """What a load replays was counted before; it only shows where the totals stand."""
        if update.get("sessionUpdate") == "usage_update":
            cost = salvage(Cost, update.get("cost"))
            if cost.currency == "USD":
                self._advance(Usage(cost_usd=cost.amount), replayed)
        elif not replayed and (reported := dig(update, "_meta", "usage")):
            self._chunks += _tokens(reported)

    def note_aside(self, update: dict[str, Any]) -> Usage:
        """For work that belongs to no turn. Returns what it has used."""
        turn, chunks, self._turn, self._chunks = self._turn, self._chunks, Usage(), Usage()
        self.note(update)
        used, self._turn, self._chunks = self.so_far, turn, chunks
        return used

    @property
    def so_far(self) -> Usage:
        return self._turn + self._chunks

    def end_turn(self, reports: list[object]) -> Usage | None:
        """`reports` are those in the prompt's response."""
        tokens = sum(map(_tokens, reports), Usage())
        if self.reports == "chunks" or not tokens:
            self._turn += self._chunks or tokens
        elif self.reports == "cumulative":
            self._advance(tokens)
        else:
            self._turn += tokens
        used, self._turn, self._chunks = self._turn, Usage(), Usage()
        return used or None

    def _advance(self, totals: Usage, replayed: bool = False) -> None:
        if not replayed:
            self._turn += totals.since(self.totals)
        self.totals = totals.over(self.totals)


def _tokens(reported: object) -> Usage:
    tokens = salvage(TokenUsage, reported)
    if tokens.input_tokens == tokens.output_tokens == 0:  # no model call is that small: the agent has lost count
        return Usage()
    usage = Usage(tokens.input_tokens, tokens.output_tokens, tokens.cached_read_tokens, tokens.total_tokens)
    if usage.total_tokens is None and usage.input_tokens is not None and usage.output_tokens is not None:
        return replace(usage, total_tokens=usage.input_tokens + usage.output_tokens)
    return usage
