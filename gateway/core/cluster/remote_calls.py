"""Having another node carry out a verb, because a workspace or an agent is there. It all goes through the store."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
import structlog
from msgspec import Raw, Struct

from gateway.background import Background
from gateway.config.schema import Caller, Config
from gateway.core.cluster.peers import Peers
from gateway.core.feeds import Feeds
from gateway.fairness.shares import Shares, Work, current
from gateway.model.codes import Code, Refusal
from gateway.store.cluster import remote_calls
from gateway.store.engine.database import Database, StoreUnavailable
from protocol import jsontext
from protocol.ids import new_id

P = ParamSpec("P")
T = TypeVar("T")

log = structlog.get_logger()
_SPARE_SECS = 60  # beyond limits.git_secs


class _Request(Struct):
    verb: str
    arguments: list[Raw]


class _Reply(Struct):
    result: Raw = Raw(b"null")
    code: Code | None = None
    detail: str = ""
    files: list[str] | None = None
    checkout: str | None = None


class RemoteCalls:
    def __init__(self, config: Config, database: Database, feeds: Feeds, peers: Peers, shares: Shares) -> None:
        self._shares = shares
        self._config = config
        self._database = database
        self._feeds = feeds
        self._peers = peers
        self._verbs: dict[str, Callable[..., Awaitable[Any]]] = {}

    def portable(
        self, name: str, verb: Callable[P, Awaitable[T]], secs: float | None = None
    ) -> Callable[Concatenate[str | None, P], Coroutine[Any, Any, T]]:
        """Wrap a verb so that a new first argument names the node to run it on. Type hints decode the others."""
        self._verbs[name] = verb

        async def run_on(node: str | None, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if node is None or self._peers.is_here(node):
                return await verb(*args, **kwargs)
            assert not kwargs
            arguments = [jsontext.raw(one.name if isinstance(one, Caller) else one) for one in args]
            reply = await self._ask(node, _Request(name, arguments), secs or self._config.limits.git_secs + _SPARE_SECS)
            if reply.code:
                refusal = Refusal(reply.code, reply.detail, checkout=reply.checkout)
                refusal.files = reply.files
                raise refusal
            result: T = msgspec.json.decode(reply.result, type=get_type_hints(verb)["return"])
            return result

        return run_on

    async def serve(self, node: str, background: Background) -> None:
        while True:
            change = self._feeds.next_change(remote_calls.topic_for(node))
            with suppress(StoreUnavailable):
                if await self._database.read(remote_calls.any_for, node):
                    for call, request in await self._database.write(remote_calls.take, node):
                        background.start(self._answer(call, request))
            await change.wait()

    async def _ask(self, node: str, request: _Request, secs: float) -> _Reply:
        call, holder, taken, reply = new_id(), self._peers.holder_of(node), False, None

        async def is_over() -> bool:
            lost = self._peers.holder_of(node) != holder or self._database.problem
            return bool(lost) or await self._database.read(remote_calls.is_answered, call)

        if holder:
            await self._database.write(remote_calls.send, call, node, secs, jsontext.encode(request))
            await self._feeds.until(remote_calls.topic_for(call), is_over, secs)
            try:
                taken, reply = await self._database.write(remote_calls.collect, call)
            except StoreUnavailable:
                taken = True
        if reply:
            return msgspec.json.decode(reply, type=_Reply)
        outcome = (
            "went silent, and may have done it; look before you ask again" if taken else "is away; try again later"
        )
        raise Refusal(Code.NODE_AWAY, f"this needs node {node}, which {outcome}")

    async def _answer(self, call: str, request: bytes) -> None:
        try:
            reply = _Reply(jsontext.raw(await self._carry_out(msgspec.json.decode(request, type=_Request))))
        except Refusal as refusal:
            reply = _Reply(code=refusal.code, detail=refusal.detail, files=refusal.files, checkout=refusal.checkout)
        except StoreUnavailable as error:
            reply = _Reply(code=Code.UNAVAILABLE, detail=f"the store is failing on node {self._peers.name}: {error}")
        except Exception:
            log.exception("remote_call_fault")
            reply = _Reply(code=Code.INTERNAL, detail=f"node {self._peers.name} failed on this request; see its log")
        with suppress(StoreUnavailable):
            await self._database.write(remote_calls.answer, call, jsontext.encode(reply))

    async def _carry_out(self, request: _Request) -> Any:
        verb = self._verbs[request.verb]
        *shapes, _ = get_type_hints(verb).values()
        return await verb(*(self._argument(*given) for given in zip(request.arguments, shapes, strict=True)))

    def _argument(self, given: Raw, shape: Any) -> Any:
        if shape is not Caller:
            return msgspec.json.decode(given, type=shape)
        if caller := self._config.caller(name := msgspec.json.decode(given, type=str)):
            current.set(Work(self._shares.of(name)))
            return caller
        raise Refusal(Code.FORBIDDEN, f"node {self._peers.name} has no caller {name}; give all nodes the same callers")
