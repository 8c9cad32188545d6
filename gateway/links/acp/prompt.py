"""A prompt that is out, and what a keeper is told of it so that another gateway can take it over."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from gateway.agents.agent import Diagnosis
from gateway.links.acp.connection import Pending
from gateway.links.acp.setup import Announced
from gateway.links.acp.updates import Updates
from gateway.links.link import Reporter
from gateway.model.sessions import Conversation
from gateway.model.usage import Usage
from gateway.model.vocabulary import Failure

PROMPT_KEY, CANCEL_KEY = "prompt", "cancel"


class Label(Struct, kw_only=True):
    """The link as it was when it sent a prompt. Keepers outlive upgrades, so a new field needs a default."""

    attempt: str
    request: int = 0
    conversation: Conversation = Conversation("", 0, "")
    blank: bool = False
    lost: str | None = None
    heard: int | None = None  # once it has taken the prompt in; None if its briefing was put off
    is_command: bool = False
    agent: str | None = None
    announced: Announced = msgspec.field(default_factory=Announced)
    has_tools: bool = False
    earlier_calls: list[str] = msgspec.field(default_factory=list)  # of earlier turns, and still running
    doubt: str | None = None
    fingerprint: str = ""  # of how it was started
    folder: str | None = None  # in which it works
    servers: str | None = None  # a digest of the user's MCP servers that it has
    line: str | None = None  # of its sandbox

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def read_label(text: str | None) -> Label | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text or "", type=Label)
    return None


class Ending(Struct, frozen=True):
    """How things stood at the response. Whatever the agent sends next is no longer the turn's."""

    usage: Usage | None
    diagnosis: Diagnosis | None
    meta: dict[str, object]


class Prompt:
    def __init__(
        self,
        label: Label,
        reporter: Reporter,
        updates: Updates,
        response: Pending,
        stored_lines: int = 0,
        answered: frozenset[str] = frozenset(),
    ) -> None:
        self.label = label
        self.reporter = reporter
        self.updates = updates
        self.response = response
        self.stored_lines = stored_lines  # the last line whose events an earlier gateway stored
        self.answered = answered  # the keys of what it wrote to the agent
        self.stopped_for: Failure | None = None  # why we told the agent to stop
        self.ending: Ending | None = None
        self._wake_up: asyncio.Future[None] | None = None
        self._clock = asyncio.get_running_loop().time
        self._heard_at = self._clock()

    def heard(self) -> None:
        self._heard_at = self._clock()

    def stop_for(self, reason: Failure | None) -> None:
        self.stopped_for = reason

    def close(self, ending: Ending) -> None:
        self.ending = ending

    def wake(self) -> None:
        if self._wake_up and not self._wake_up.done():
            self._wake_up.set_result(None)

    async def wait(self, stall_secs: float) -> bool:
        """Until the response, or until `wake`. False if the agent has been silent for too long."""
        may_be_silent = self.reporter.is_waiting or self.reporter.turn.open_tool_calls()
        left = stall_secs - (0 if may_be_silent else self._clock() - max(self._heard_at, self.reporter.waited_until))
        if left > 0:
            self._wake_up = asyncio.get_running_loop().create_future()
            either: list[asyncio.Future[Any]] = [self.response, self._wake_up]
            await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        return left > 0
