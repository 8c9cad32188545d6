"""The states of an agent's link, and every move between two."""

from enum import Enum, auto

from gateway.model.states import IllegalMove


class LinkState(Enum):
    SPARE = auto()  # its process runs, and no task has had it yet
    LENT = auto()  # a task has it, and no prompt is out
    PROMPTING = auto()
    CANCELLING = auto()  # the agent has been told to stop, and has yet to answer the prompt
    IDLE = auto()  # between the tasks of its conversation
    WORKING = auto()  # likewise, but a job of its own is running, or waits for an answer
    DETACHED = auto()  # left in mid-turn with its keeper, for the next gateway
    RETIRED = auto()  # the gateway ended it
    GONE = auto()  # it exited, or broke a limit

    @property
    def has_ended(self) -> bool:
        return self not in _NEXT

    def to(self, following: "LinkState") -> "LinkState":
        """It can end at any moment, and then stays as it ended."""
        if self.has_ended:
            return self
        if not (following.has_ended or following in _NEXT[self]):
            raise IllegalMove(f"an agent's link cannot go from {self.name} to {following.name}")
        return following


_NEXT = {
    LinkState.SPARE: {LinkState.LENT},
    LinkState.LENT: {LinkState.PROMPTING, LinkState.IDLE, LinkState.WORKING},
    LinkState.PROMPTING: {LinkState.CANCELLING, LinkState.LENT},
    LinkState.CANCELLING: {LinkState.LENT},
    LinkState.IDLE: {LinkState.LENT, LinkState.IDLE, LinkState.WORKING},
    LinkState.WORKING: {LinkState.LENT, LinkState.IDLE, LinkState.WORKING},
}
