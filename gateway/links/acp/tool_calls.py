"""An agent's tool calls as events, at a cost that grows with each one's last output and not with its updates."""

from typing import Any

from gateway.agents.agent import Agent
from gateway.model.turn import ToolCall
from protocol.acp.messages import TOOL_SERVER

_FIELDS = {"rawInput": "input", "rawOutput": "output"} | {
    name: name for name in ("title", "name", "kind", "status", "content", "locations", "_meta")
}
_OUTPUTS = ("content", "output", "_meta")
_FREE_BYTES = 16 * 1024  # of a call's updates, which are all passed on


class Tracked:
    """One call. Past `_FREE_BYTES`, a running one's output is passed on only each time that it has doubled."""

    def __init__(self, id: str, status: str = "pending") -> None:
        self.call = ToolCall(id, status=status)
        self.is_ours = False  # a call to one of the gateway's tools
        self.replaceable_bytes = 0  # of the last update, if the next one makes it needless
        self._held: dict[str, Any] = {}
        self._deltas: list[str] = []
        self._delta_chars = 0
        self._has_new_deltas = False
        self._spent_bytes = 0
        self._requests = 0

    def take(self, update: dict[str, Any], size: int, agent: Agent, subagent: str | None) -> dict[str, Any] | None:
        """The data of its event, unless that is held back."""
        fields = {ours: update[theirs] for theirs, ours in _FIELDS.items() if update.get(theirs) is not None}
        if subagent:
            fields["subagent"] = subagent
        self.is_ours |= agent.tool_server_of(update) == TOOL_SERVER
        if (delta := agent.output_delta(update)) is not None:
            del fields["_meta"]
            self._deltas.append(delta)
            self._delta_chars, self._has_new_deltas = self._delta_chars + len(delta), True
        is_news = any(getattr(self.call, name, None) != value for name, value in fields.items() if name not in _OUTPUTS)
        self.call.update(fields)
        self._held |= fields
        has_whole_output = "content" in fields or "output" in fields
        self.replaceable_bytes = size if has_whole_output and self.call.is_open else 0
        cost = size + self._delta_chars
        is_affordable = self._spent_bytes + cost <= _FREE_BYTES or cost >= 2 * self._spent_bytes
        if not (is_news or is_affordable or not self.call.is_open):
            return None
        self._spent_bytes += cost
        return self.release()

    def count_request(self) -> int:
        """Which request for a permission this is for the call, from 1."""
        self._requests += 1
        return self._requests

    def release(self) -> dict[str, Any]:
        """What was held back."""
        held, self._held = self._held, {}
        if self._has_new_deltas:
            self._has_new_deltas = False
            held.setdefault("output", "".join(self._deltas))
        return {"id": self.call.id, **held}

    @property
    def holds_back(self) -> bool:
        return bool(self._held or self._has_new_deltas)
