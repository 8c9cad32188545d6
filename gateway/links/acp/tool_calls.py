"""An agent's tool calls as events, at a cost that grows with each one's last output and not with its updates."""

from typing import Any

from gateway.agents.agent import Agent
from gateway.model.turn import ToolCall
from protocol import jsontext
from protocol.acp.messages import TOOL_SERVER

_FIELDS = {"rawInput": "input", "rawOutput": "output"} | {
    name: name for name in ("title", "name", "kind", "status", "content", "locations", "_meta")
}
_OUTPUTS = ("content", "output", "_meta")
_FREE_BYTES = 16 * 1024  # of a call's updates, which are all passed on


class Tracked:
    """One call. Past `_FREE_BYTES`, a running one's output is passed on only each time that it has doubled."""

    def __init__(self, id: str, status: str = "pending", *, is_announced: bool = False) -> None:
        self.call = ToolCall(id, status=status)
        self.is_ours = False  # a call to one of the gateway's tools
        self.replaceable_bytes = 0  # of the output that is held back, which the next one makes needless
        self.is_announced = is_announced  # or it is known only from an update or a request
        self._told: dict[str, Any] = {}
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
        outputs = {name: fields.pop(name) for name in _OUTPUTS if name in fields}
        news = {name: value for name, value in fields.items() if self._told.get(name) != value}
        self.call.update(fields | outputs)
        self._told |= news
        self._held |= outputs
        cost = size + self._delta_chars
        if not self.call.is_open or self._spent_bytes + cost <= _FREE_BYTES or cost >= 2 * self._spent_bytes:
            self._spent_bytes += cost
            self.replaceable_bytes = 0
            return self.release() | fields
        if "content" in outputs or "output" in outputs:
            self.replaceable_bytes = max(0, size - len(jsontext.encode(news)))
        return {"id": self.call.id, **news} if news else None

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
