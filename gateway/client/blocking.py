"""`Client` for programs that have no event loop. Each method runs the async one in a thread of its own."""

import asyncio
import functools
import ssl
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gateway.client.client import Client
from gateway.client.connection import GatewayError

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncClient", P], T]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Client, P], AsyncGenerator[T]],
) -> Callable[Concatenate["SyncClient", P], Generator[T]]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        items = method(self._client, *args, **kwargs)

        async def take() -> list[T]:
            async for item in items:
                return [item]
            return []

        try:
            while taken := self._run(take()):
                yield taken[0]
        except GeneratorExit:
            if self._loop:
                self._run(items.aclose())
            raise

    return call


class SyncClient:
    """It takes the arguments of `Client`, and has its methods. Threads may share one."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8090",
        token: str | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        reconnect_secs: float = 60,
        on_outage: Callable[[GatewayError], None] | None = None,
    ):
        self._client = Client(url, token, tls=tls, reconnect_secs=reconnect_secs, on_outage=on_outage)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            asyncio.run_coroutine_threadsafe(self._client.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="ldp-gateway client", daemon=True).start()
            result = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return result.result()
        finally:
            result.cancel()  # after a Ctrl-C

    events = _iterating(Client.events)
    watch_inbox = _iterating(Client.watch_inbox)
    submit = _blocking(Client.submit)
    task = _blocking(Client.task)
    result = _blocking(Client.result)
    cancel = _blocking(Client.cancel)
    steer = _blocking(Client.steer)
    attachment = _blocking(Client.attachment)
    feedback = _blocking(Client.feedback)
    tasks = _blocking(Client.tasks)
    create_session = _blocking(Client.create_session)
    session = _blocking(Client.session)
    sessions = _blocking(Client.sessions)
    change_session = _blocking(Client.change_session)
    event_page = _blocking(Client.event_page)
    messages = _blocking(Client.messages)
    fork_session = _blocking(Client.fork_session)
    continue_session = _blocking(Client.continue_session)
    resume_session = _blocking(Client.resume_session)
    close_session = _blocking(Client.close_session)
    diff = _blocking(Client.diff)
    changes = _blocking(Client.changes)
    artifacts = _blocking(Client.artifacts)
    artifact = _blocking(Client.artifact)
    merge_session = _blocking(Client.merge_session)
    patch = _blocking(Client.patch)
    push_session = _blocking(Client.push_session)
    update_session = _blocking(Client.update_session)
    revert_session = _blocking(Client.revert_session)
    check_session = _blocking(Client.check_session)
    leftovers = _blocking(Client.leftovers)
    remove_leftovers = _blocking(Client.remove_leftovers)
    inbox = _blocking(Client.inbox)
    question = _blocking(Client.question)
    questions = _blocking(Client.questions)
    answer = _blocking(Client.answer)
    approvals = _blocking(Client.approvals)
    withdraw_approval = _blocking(Client.withdraw_approval)
    whoami = _blocking(Client.whoami)
    sign_in_link = _blocking(Client.sign_in_link)
    delegates = _blocking(Client.delegates)
    nodes = _blocking(Client.nodes)
    remove_node = _blocking(Client.remove_node)
    budgets = _blocking(Client.budgets)
    usage = _blocking(Client.usage)
    activity = _blocking(Client.activity)
    audit = _blocking(Client.audit)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels what is left, and closes the loop
        runner.get_loop().run_forever()
