"""Adding input to a turn. ACP has no method for it, so agents take it in a request of their own, or fetch it."""

import asyncio
from contextlib import suppress
from typing import Any

from gateway.links.acp.connection import AgentGone, Connection, Pending
from gateway.links.link import MaybeSent
from gateway.model.codes import Code, failure
from protocol.acp.jsonrpc import RpcError
from protocol.jsontext import dig

_ANSWER_SECS = 10


def is_announced(greeting: dict[str, Any]) -> bool:
    return dig(greeting, "_meta", "steering", "supported") is True


async def push(connection: Connection, session: str, text: str) -> bool:
    idle = {"steering": {"idleBehavior": "promptRequired"}}  # or it would start a turn that nothing waits for
    params = {"sessionId": session, "prompt": [{"type": "text", "text": text}], "_meta": idle}
    try:
        async with asyncio.timeout(_ANSWER_SECS):
            return (await connection.request("_session/steering", params)).get("outcome") in (
                "injected",
                "startedNewTurn",
            )
    except RpcError:
        return False
    except (AgentGone, TimeoutError) as fault:
        cause = str(fault) or f"the agent did not answer in {_ANSWER_SECS} s"
        raise MaybeSent(failure(Code.INTERRUPTED, f"it may or may not have joined the turn: {cause}")) from None


class Offers:
    """Input that waits for the agent to fetch it."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], str] = {}

    async def make(self, text: str, response: Pending) -> bool:
        """False if the turn ends first, or the agent is long in coming for it."""
        self._waiting[taken := asyncio.get_running_loop().create_future()] = text
        try:
            either: list[asyncio.Future[Any]] = [taken, response]
            await asyncio.wait(either, timeout=_ANSWER_SECS, return_when=asyncio.FIRST_COMPLETED)
            return taken.done()
        finally:
            with suppress(KeyError):
                del self._waiting[taken]

    def take(self) -> dict[str, Any]:
        """The answer to its request."""
        waiting, self._waiting = self._waiting, {}
        for taken in waiting:
            taken.set_result(None)
        return {"messages": list(waiting.values()), "hasQueuedPrompt": False}
