"""HTTP to one LDP delegate. Every message passes its gate here."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct
from yarl import URL

from gateway.config.keys import PrivateKey
from gateway.config.schema import LdpDelegateSettings, Limits
from gateway.config.secrets import Secret
from gateway.fairness.memory import Room
from gateway.fairness.threads import parse_aside
from gateway.links.http_client import ProxyRefusal
from gateway.links.http_connection import HttpError, Response, Upload
from gateway.links.http_transport import CARD_BYTES, HttpFault, HttpRefusal, HttpTransport, is_a_stream
from gateway.links.link import MaybeSent
from gateway.model import clock
from gateway.model.codes import NEVER_STARTED, Code, failure
from protocol import ldp, sse
from protocol.ldp.identity import http_url

if TYPE_CHECKING:
    from protocol.whole_message import Signer, Verifier

_CARD_PATHS = ("/.well-known/ldp-identity", "/ldp/identity")


class Message(Struct, frozen=True):
    """A sealed envelope, which can be sent once."""

    upload: Upload
    sealed_at: datetime


class Transport(HttpTransport):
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
        self.url = http_url(settings.url)
        super().__init__(settings, URL(self.url), {}, limits, proxy, on_unreachable)
        self.sender = sender
        self.never_started = NEVER_STARTED | set(settings.never_started_codes)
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
        self._prefix = URL(self.url).raw_path.rstrip("/")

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
        limit = self._limits.output_bytes if room else min(CARD_BYTES, self._limits.output_bytes)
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
                if not is_a_stream(response):
                    yield await self._admit(await self._body(response, limit, headers, room), message)
                    return
                async with aclosing(self._events(response, room)) as events:
                    async for data, _ in events:
                        yield await self._admit(data, message)
                        del data
        except HttpRefusal as refusal:
            raise self._if_stale(refusal, message) from None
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

    async def _card_at(self, path: str) -> ldp.IdentityCard:
        data = await self._request("GET", path, CARD_BYTES, Upload(b""), {}, None)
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
        status, body = response.status, await self._read(response, limit, room)
        if verifier := self._verifier:
            try:
                await parse_aside(len(body), lambda: verifier.reply(status, response.headers, body, asked))
            except ldp.BadSignature as error:
                # A forged refusal must not get a task sent again, so it proves no more than a broken connection.
                message = f"{self._name} answered HTTP {status}, but {error}"
                raise (HttpFault if status >= 500 else MaybeSent)(failure(Code.UNAUTHENTICATED, message)) from None
        if status >= 400:
            raise self._refusal(response, body)
        return body

    def _fault(self, error: HttpError) -> Exception:
        if isinstance(error, ProxyRefusal) and self.signs_whole:  # it is unsigned, so it may be forged
            return MaybeSent(failure(Code.UNAUTHENTICATED, f"{self._name} sent no signed reply: {error}"))
        return super()._fault(error)
