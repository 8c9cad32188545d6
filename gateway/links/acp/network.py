"""A sandbox's requests for hosts that are not in its `network`. Each is decided once for a turn or a command."""

import asyncio
from collections.abc import Callable
from secrets import token_hex

import structlog

from gateway.background import Background
from gateway.config.schema import AcpDelegateSettings
from gateway.links.acp import questions
from gateway.links.link import Sink
from gateway.model.hosts import Target
from gateway.model.questions import NETWORK, Ask, Option

log = structlog.get_logger()

_MOST_HOSTS = 500  # for one turn; more are refused
_MOST_UNASKED = 10
_OPTIONS = [Option("allow", "Allow until this turn ends", "allow_once"), Option("deny", "Deny", "reject_once")]


class NetworkRequests:
    def __init__(self, settings: Callable[[], AcpDelegateSettings], sink: Callable[[], Sink | None]) -> None:
        """There is no `sink` while there is no task to ask for."""
        self._settings = settings
        self._sink = sink
        self._key = ""
        self._decisions: dict[tuple[Target, str | None], asyncio.Task[bool]] = {}
        self._unasked: set[Target] = set()
        self._background = Background()

    def begin(self, *, can_be_rejoined: bool) -> None:
        """Forget what has been decided. A turn that is rejoined must find its stored questions."""
        self.close()
        self._key = "" if can_be_rejoined else token_hex(4)
        if self._unasked and (sink := self._sink()):
            named, self._unasked = ", ".join(sorted(map(str, self._unasked))), set()
            fix = f"if it needs them, add them to delegates.{self._settings().name}.sandbox.network"
            sink.warn("NETWORK_REFUSED", f"before this task, with nobody to ask, it was kept from {named}; {fix}")

    def close(self) -> None:
        self._background.cancel()
        self._decisions.clear()

    async def decide(self, target: Target, refused: str | None) -> bool | None:
        """It implements `confinement.line.Decide`."""
        if (target, refused) not in self._decisions:
            if (sink := self._sink()) is None or len(self._decisions) >= _MOST_HOSTS:
                if target not in self._unasked and len(self._unasked) < _MOST_UNASKED:
                    log.info("host_refused", delegate=self._settings().name, host=str(target))
                    self._unasked.add(target)
                return False
            self._decisions[target, refused] = self._background.start(self._decide(target, refused, sink))
        await asyncio.wait([decision := self._decisions[target, refused]])
        return None if decision.cancelled() else not decision.exception() and decision.result()

    async def _decide(self, target: Target, refused: str | None, sink: Sink) -> bool:
        call = {"id": f"{NETWORK}:{target}", "title": f"connect to {target}", "kind": NETWORK}
        about = {"input": target._asdict(), "content": [], "locations": []}
        ask = Ask(kind="permission", text=call["title"], tool_call=call | about, options=_OPTIONS)
        if refused:
            sink.warn("PERMISSION_DENIED", f"{ask.text!r} was denied, as {refused}")
            decision = {"tool_call": call["id"], "rule": "deny", "decision": "deny", "option": ask.denial.option}
            sink.decided(ask, decision, "the sandbox")
            return False
        answer = await questions.decide(ask, self._settings(), None, False, False, sink, f"{call['id']}/{self._key}")
        return answer.decision == "allow"
