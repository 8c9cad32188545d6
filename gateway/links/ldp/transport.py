"""HTTP to one LDP delegate. Every message passes its gate here, and every fault becomes never or maybe sent."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

from msgspec import Raw, Struct
from yarl import URL

from gateway.config.keys import PrivateKey, client_context
from gateway.config.schema import LdpDelegateSettings, Limits
from gateway.config.secrets import Secret
from gateway.fairness.memory import FREE_BYTES, Room
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.links.http_client import HttpClient, NotConnected, ProxyRefusal
from gateway.links.http_connection import HeadersTooLarge, HttpError, NotHttp, Response, Upload
from gateway.links.link import MaybeSent, NotSent
from gateway.model import clock
from gateway.model.codes import NEVER_STARTED, Code, SetupError, failure
from protocol import jsontext, ldp, sse
from protocol.ldp.identity import http_url
from protocol.lines import LineTooLong

if TYPE_CHECKING:
    from protocol.whole_message import Signer, Verifier

_CARD_PATHS = ("/.well-known/ldp-identity", "/ldp/identity")
_CARD_BYTES = 2**20  # and any other reply that is not about a task
_PROBLEM_BYTES = 2**16
_FLOOD_SECS = 0.002  # about what the events in one full read take


class HttpRefusal(NotSent):
    def __init__(self, error: ldp.LdpError, retry_after: float | None, status: int) -> None:
        super().__init__(error, retry_after)
        self.status = status


class HttpFault(MaybeSent):
    """A server error or a broken connection, as opposed to a reply that makes no sense."""

    def __init__(self, error: ldp.LdpError, status: int | None = None) -> None:
        super().__init__(error)
        self.status = status


class Message(Struct, frozen=True):
    """A sealed envelope, which can be sent once."""

    upload: Upload
    sealed_at: datetime


class Transport:
    def __init__(
        self,
        settings: LdpDelegateSettings,
        limits: Limits,
        sender: str,
        keys: Sequence[PrivateKey],
        proxy: Secret | None,
        on_unreachable: Callable[[str], None],
        before: "Transport | None" = None,
    ) -> None:
        """It knows the messages that the one `before` it has seen, whose requests go on."""
        self._on_unreachable = on_unreachable
        self.url = http_url(settings.url)
        self.sender = sender
        self.never_started = NEVER_STARTED | set(settings.never_started_codes)
        self._name = f"delegate {settings.name}"
        self._limits = limits
        self.signs_whole = bool(settings.public_key)
        self._gate: ldp.Gate = ldp.Gate(
            settings.signing_key,
            limits.clock_skew_secs,
            signed_whole=self.signs_whole,
            after=before._gate if before else None,
        )
        self._signer: Signer | None = None
        self._verifier: Verifier | None = None
        if self.signs_whole:
            from protocol import whole_message  # slow to import, and most gateways never need it

            self._signer = whole_message.Signer([one.key for one in keys])
            self._verifier = whole_message.Verifier([one.key for one in settings.public_key], limits.clock_skew_secs)
        try:
            tls = client_context(settings.tls_ca, settings.tls_cert, settings.tls_key)
        except ValueError as error:
            raise SetupError(f"delegates.{settings.name}: {error}") from None
        headers = {"Content-Type": "application/json"}
        if settings.token:
            headers["Authorization"] = f"Bearer {settings.token.value}"
        url = URL(self.url)
        self._prefix = url.raw_path.rstrip("/")
        self._http = HttpClient(url, headers, limits.connect_secs, tls, proxy)

    async def close(self) -> None:
        self._http.close()

    async def fetch_card(self) -> ldp.IdentityCard:
        try:
            return await self._card_at(_CARD_PATHS[0])
        except (HttpRefusal, MaybeSent):
            return await self._card_at(_CARD_PATHS[1])

    def seal(
        self,
        body: ldp.Body,
        to: str,
        session: str = "",
        mode: str = ldp.TEXT,
        on_sent: Callable[[], None] = lambda: None,
    ) -> Message:
        now = clock.now()
        envelope = ldp.new_envelope(body, sender=self.sender, to=to, now=now, session_id=session, payload_mode=mode)
        return Message(Upload(self._gate.seal(envelope), on_sent), now)

    async def exchange(self, body: ldp.Body, to: str, session: str = "") -> ldp.Body:
        """For a message that is about no task."""
        return await self.send(self.seal(body, to, session), {}, None)

    async def send(self, message: Message, headers: Mapping[str, str], room: Room | None) -> ldp.Body:
        limit = self._limits.output_bytes if room else min(_CARD_BYTES, self._limits.output_bytes)
        try:
            data = await self._request("POST", "/ldp/messages", limit, message.upload, headers, room)
        except HttpRefusal as refusal:
            raise self._if_stale(refusal, message) from None
        return await self._admit(data, message)

    async def stream(self, message: Message, headers: Mapping[str, str], room: Room) -> AsyncGenerator[ldp.Body]:
        """A reply keeps its room until the next is asked for."""
        limit, path = self._limits.output_bytes, self._prefix + "/ldp/stream"
        try:
            with await self._http.request(
                "POST", path, {**headers, "Accept": sse.MEDIA_TYPE}, message.upload
            ) as response:
                media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
                if response.status >= 300 or media_type != sse.MEDIA_TYPE:
                    yield await self._admit(await self._body(response, limit, headers, room), message)
                    return
                reader, pace = sse.Reader(limit), current.get().share.pace
                with response.watched(room, lambda: reader.held_bytes) as moved:
                    async for chunk in response:
                        for data in reader.feed(chunk):
                            if data != b"[DONE]":
                                room.count(len(data))
                                yield await self._admit(data, message)
                            response.give_back(room)
                            del data
                        if reader.held_bytes > FREE_BYTES:
                            await response.make_room(room, reader.held_bytes, is_whole_body=False)
                            moved(len(chunk))
                        elif len(chunk) >= FREE_BYTES:  # a flood of small events
                            pace.charge(_FLOOD_SECS)
                            await pace.rest()
        except HttpRefusal as refusal:
            raise self._if_stale(refusal, message) from None
        except LineTooLong:
            raise self._too_large(limit) from None
        except HttpError as error:
            raise self._fault(error) from None

    def _if_stale(self, refusal: HttpRefusal, message: Message) -> HttpRefusal:
        """A delegate that was paused finds our timestamp old, and will take a new one."""
        if refusal.status == 401 and (clock.now() - message.sealed_at).total_seconds() > self._limits.clock_skew_secs:
            refusal.retry_after = 0
        return refusal

    async def _admit(self, data: bytes, asked: Message) -> ldp.Body:
        try:
            reply = await parse_aside(len(data), lambda: ldp.read_envelope(data, self._limits.json_depth))
            if not self._gate.admit(reply, clock.now(), asked.sealed_at):
                raise ldp.InvalidMessage("it repeats an earlier message")
        except ldp.BadSignature as error:
            # The reference delegate answers a bad signature with an unsigned failure, so the two look alike.
            hint = "it probably has another secret, or none; check this delegate's `secret`"
            raise MaybeSent(failure(Code.UNAUTHENTICATED, f"{self._name} replied, but {error}: {hint}")) from None
        except ldp.ProtocolError as error:
            raise self.bad_reply(str(error)) from None
        return reply.body

    def bad_reply(self, cause: str) -> MaybeSent:
        return MaybeSent(failure(Code.BAD_REPLY, f"{self._name} sent a reply that cannot be used: {cause}"))

    async def _card_at(self, path: str) -> ldp.IdentityCard:
        data = await self._request("GET", path, _CARD_BYTES, Upload(b""), {}, None)
        try:
            return await parse_aside(len(data), lambda: ldp.read_card(data, self._limits.json_depth))
        except ldp.InvalidMessage as error:
            raise self.bad_reply(str(error)) from None

    async def _request(
        self, method: str, path: str, limit: int, body: Upload, headers: Mapping[str, str], room: Room | None
    ) -> bytes:
        if signer := self._signer:
            url = str(URL(self.url + path))
            headers = {**headers, **await parse_aside(len(body.data), lambda: signer.request(method, url, body.data))}
        try:
            with await self._http.request(method, self._prefix + path, headers, body) as response:
                return await self._body(response, limit, headers, room)
        except HttpError as error:
            raise self._fault(error) from None

    async def _body(self, response: Response, limit: int, asked: Mapping[str, str], room: Room | None) -> bytes:
        status = response.status
        if 300 <= status < 400:
            raise self.bad_reply(f"HTTP {status} is a redirect, which is never followed; set `url` to its target")
        body = await (response.read(limit, room) if status < 300 else self._read_problem(response))
        if body is None:
            raise self._too_large(limit)
        if verifier := self._verifier:
            try:
                await parse_aside(len(body), lambda: verifier.reply(status, response.headers, body, asked))
            except ldp.BadSignature as error:
                # A forged refusal must not get a task sent again, so it proves no more than a broken connection.
                message = f"{self._name} answered HTTP {status}, but {error}"
                raise (HttpFault if status >= 500 else MaybeSent)(failure(Code.UNAUTHENTICATED, message)) from None
        if status >= 400:
            raise self._refusal(response, jsontext.loose(Raw(body or b"null")))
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
        if isinstance(error, ProxyRefusal) and self.signs_whole:  # it is unsigned, so it may be forged
            return MaybeSent(failure(Code.UNAUTHENTICATED, f"{self._name} sent no signed reply: {error}"))
        if isinstance(error, NotConnected):
            self._on_unreachable(problem := f"cannot connect to {self._name}: {error}")
            return NotSent(failure(Code.UNAVAILABLE, problem), 0)
        if isinstance(error, NotHttp):
            return self.bad_reply("it is not HTTP")
        if isinstance(error, HeadersTooLarge):
            return MaybeSent(failure(Code.BAD_REPLY, f"{self._name} answered, but {error}"))
        message = f"the connection to {self._name} broke ({error!s:.200}); it may have done the work"
        return HttpFault(failure(Code.INTERRUPTED, message))

    def _refusal(self, response: Response, problem: object) -> Exception:
        status = response.status
        code, detail = _cause(problem)
        who = f"{self._name} or the proxy (gateway.proxy)" if self._http.proxy_can_answer else self._name
        message = f"{who} answered HTTP {status}" + (f": {detail:.500}" if detail else "")
        if status >= 500 and code not in self.never_started:
            return HttpFault(failure(Code.DELEGATE_FAILED, message), status)
        ours = {401: Code.UNAUTHENTICATED, 403: Code.FORBIDDEN, 413: Code.TOO_LARGE, 429: Code.RATE_LIMITED}
        error = failure(ours.get(status, Code.DELEGATE_FAILED), message)
        if code:
            error = ldp.LdpError(code, error.category, message, "error", code in self.never_started)
        retry_after = _seconds_in(response.headers.get("Retry-After", ""))
        return HttpRefusal(error, retry_after if error.retryable or status in (408, 429) else None, status)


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
