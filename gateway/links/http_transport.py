"""HTTP to a delegate, in whichever protocol. Every fault becomes never or maybe sent."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from msgspec import Raw
from yarl import URL

from gateway.config.keys import client_context
from gateway.config.schema import Limits, UrlDelegateSettings
from gateway.config.secrets import Secret
from gateway.fairness.memory import FREE_BYTES, Room
from gateway.fairness.shares import current
from gateway.links.http_client import HttpClient, NotConnected
from gateway.links.http_connection import HeadersTooLarge, HttpError, NotHttp, Response
from gateway.links.link import MaybeSent, NotSent
from gateway.model import clock
from gateway.model.codes import Code, SetupError, failure
from gateway.model.vocabulary import Failure
from protocol import jsontext, sse
from protocol.lines import LineTooLong

CARD_BYTES = 2**20  # and any other reply that is not about a task
_PROBLEM_BYTES = 2**16
_FLOOD_SECS = 0.002  # about what the events in one full read take


class HttpRefusal(NotSent):
    def __init__(self, error: Failure, retry_after: float | None, status: int) -> None:
        super().__init__(error, retry_after)
        self.status = status


class HttpFault(MaybeSent):
    """A server error or a broken connection, as opposed to a reply that makes no sense."""

    def __init__(self, error: Failure, status: int | None = None) -> None:
        super().__init__(error)
        self.status = status


class HttpTransport:
    never_started: Collection[str] = ()  # the codes in a refusal that prove that no work began

    def __init__(
        self,
        settings: UrlDelegateSettings,
        url: URL,
        headers: Mapping[str, str],
        limits: Limits,
        proxy: Secret | None,
        on_unreachable: Callable[[str], None],
    ) -> None:
        self._on_unreachable = on_unreachable
        self._name = f"delegate {settings.name}"
        self._limits = limits
        try:
            tls = client_context(settings.tls_ca, settings.tls_cert, settings.tls_key)
        except ValueError as error:
            raise SetupError(f"delegates.{settings.name}: {error}") from None
        login = {"Authorization": f"Bearer {settings.token.value}"} if settings.token else {}
        usual = {"Content-Type": "application/json", **login, **headers}
        self._http = HttpClient(url, usual, limits.connect_secs, tls, proxy)

    async def close(self) -> None:
        self._http.close()

    def bad_reply(self, cause: str) -> MaybeSent:
        return MaybeSent(failure(Code.BAD_REPLY, f"{self._name} sent a reply that cannot be used: {cause}"))

    async def _events(self, response: Response, room: Room) -> AsyncGenerator[tuple[bytes, bool]]:
        """Each one's data, and whether the next has come already. One keeps its room until the next is asked for."""
        reader, pace = sse.Reader(limit := self._limits.output_bytes), current.get().share.pace
        try:
            with response.watched(room, lambda: reader.held_bytes) as moved:
                async for chunk in response:
                    ready = deque(data for data in reader.feed(chunk) if data != b"[DONE]")
                    while ready:
                        room.count(len(ready[0]))
                        yield ready.popleft(), bool(ready)
                        response.give_back(room)
                    if reader.held_bytes > FREE_BYTES:
                        await response.make_room(room, reader.held_bytes, is_whole_body=False)
                        moved(len(chunk))
                    elif len(chunk) >= FREE_BYTES:  # a flood of small events
                        pace.charge(_FLOOD_SECS)
                        await pace.rest()
        except LineTooLong:
            raise self._too_large(limit) from None

    async def _read(self, response: Response, limit: int, room: Room | None) -> bytes:
        """The body, of a refusal too."""
        if 300 <= (status := response.status) < 400:
            raise self.bad_reply(f"HTTP {status} is a redirect, which is never followed; set `url` to its target")
        if (body := await (response.read(limit, room) if status < 300 else self._read_problem(response))) is None:
            raise self._too_large(limit)
        return body

    async def _read_problem(self, response: Response) -> bytes:
        with suppress(HttpError, TimeoutError):
            async with asyncio.timeout(self._limits.connect_secs):
                return await response.read(_PROBLEM_BYTES) or b""
        return b""

    def _too_large(self, limit: int) -> MaybeSent:
        name = " (limits.output_bytes)" if limit == self._limits.output_bytes else ""
        return MaybeSent(failure(Code.TOO_LARGE, f"{self._name} sent more than {limit} bytes{name}"))

    def _fault(self, error: HttpError) -> Exception:
        if isinstance(error, NotConnected):
            self._on_unreachable(problem := f"cannot connect to {self._name}: {error}")
            return NotSent(failure(Code.UNAVAILABLE, problem), 0)
        if isinstance(error, NotHttp):
            return self.bad_reply("it is not HTTP")
        if isinstance(error, HeadersTooLarge):
            return MaybeSent(failure(Code.BAD_REPLY, f"{self._name} answered, but {error}"))
        message = f"the connection to {self._name} broke ({error!s:.200}); it may have done the work"
        return HttpFault(failure(Code.INTERRUPTED, message))

    def _refusal(self, response: Response, body: bytes) -> Exception:
        status = response.status
        code, detail = _cause(jsontext.loose(Raw(body or b"null")))
        who = f"{self._name} or the proxy (gateway.proxy)" if self._http.proxy_can_answer else self._name
        message = f"{who} answered HTTP {status}" + (f": {detail:.500}" if detail else "")
        if status >= 500 and code not in self.never_started:
            return HttpFault(failure(Code.DELEGATE_FAILED, message), status)
        ours = {401: Code.UNAUTHENTICATED, 403: Code.FORBIDDEN, 413: Code.TOO_LARGE, 429: Code.RATE_LIMITED}
        error = failure(ours.get(status, Code.DELEGATE_FAILED), message)
        if code:
            error = Failure(code, error.category, message, "error", code in self.never_started)
        retry_after = _seconds_in(response.headers.get("Retry-After", ""))
        return HttpRefusal(error, retry_after if error.retryable or status in (408, 429) else None, status)


def is_a_stream(response: Response) -> bool:
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    return response.status < 300 and media_type == sse.MEDIA_TYPE


def _seconds_in(retry_after: str) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        return (
            float(retry_after)
            if retry_after.isdecimal()
            else max(0, (parsedate_to_datetime(retry_after) - clock.now()).total_seconds())
        )
    return 0


def _cause(problem: object) -> tuple[str | None, str | None]:
    """The code and text of a problem document, of `{"error": ...}`, or of an envelope with an error."""
    error = jsontext.dig(problem, "body", "error") or jsontext.dig(problem, "error")
    holder = error if isinstance(error, dict) else problem
    code = jsontext.dig(holder, "code")
    texts = (jsontext.dig(holder, "detail"), jsontext.dig(holder, "message"), error)
    return code[:80] if isinstance(code, str) else None, next((text for text in texts if isinstance(text, str)), None)
