"""HTTP to one A2A agent: its card, and operations in the binding and version that the card offers."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from msgspec import UNSET, Raw, Struct
from msgspec.json import Decoder
from yarl import URL

from gateway.config.schema import A2aDelegateSettings, Config
from gateway.fairness.memory import Room
from gateway.fairness.threads import parse_aside
from gateway.links.http_connection import HttpError, Upload
from gateway.links.http_transport import CARD_BYTES, HttpRefusal, HttpTransport, is_a_stream
from gateway.links.link import MaybeSent
from gateway.model.codes import Code, failure
from protocol import jsontext, sse
from protocol.a2a import errors, legacy, messages
from protocol.a2a.cards import Card, Interface, read_card
from protocol.a2a.messages import Event, Json
from protocol.a2a.requests import CARD_PATH, MEDIA_TYPE, VERSION_HEADER, Operation


class AgentError(MaybeSent):
    """One of A2A's errors. An agent's own code can raise any, so it does not prove that nothing ran."""

    def __init__(self, name: str, code: object, message: object) -> None:
        super().__init__(failure(Code.DELEGATE_FAILED, f"{name} answered with error {code!s:.40}: {message!s:.500}"))
        self.code = code


class _Reply(Struct):
    result: Json = UNSET
    error: Any = None


_REPLY = Decoder(_Reply)


class Origin(HttpTransport):
    """Whatever is asked of it carries the delegate's credentials, so it must be one that the config names."""

    def __init__(
        self,
        settings: A2aDelegateSettings,
        url: URL,
        config: Config,
        on_unreachable: Callable[[str], None],
        media_type: str = "application/json",
    ) -> None:
        headers = {"Content-Type": media_type} | {name: secret.value for name, secret in settings.headers.items()}
        super().__init__(settings, url, headers, config.limits, config.gateway.proxy, on_unreachable)
        self._path = url.raw_path_qs


class CardSource(Origin):
    async def fetch(self) -> Card:
        if self._path.endswith(".json"):
            return await self._card_at(self._path)
        try:
            return await self._card_at(self._path.rstrip("/") + CARD_PATH)
        except HttpRefusal as refusal:
            if refusal.status not in (404, 405) or self._path == "/":
                raise
        return await self._card_at(CARD_PATH)

    async def _card_at(self, path: str) -> Card:
        try:
            with await self._http.request("GET", path, {VERSION_HEADER: "1.0"}, b"") as response:
                data = await self._read(response, CARD_BYTES, None)
                if response.status >= 400:
                    raise self._refusal(response, data)
            return await parse_aside(len(data), lambda: read_card(data, self._limits.json_depth))
        except HttpError as error:
            raise self._fault(error) from None
        except jsontext.JsonError as error:
            raise self.bad_reply(f"it is no agent card: {error}") from None


class Endpoint(Origin):
    def __init__(
        self, settings: A2aDelegateSettings, interface: Interface, config: Config, on_unreachable: Callable[[str], None]
    ) -> None:
        super().__init__(settings, URL(interface.url), config, on_unreachable, *[MEDIA_TYPE] * interface.is_rest)
        self.interface = interface
        self.is_legacy = interface.version == "0.3"

    def encode(self, operation: Operation, params: Mapping[str, object]) -> bytes:
        interface = self.interface
        if interface.is_rest:
            return b"" if operation.verb == "GET" else jsontext.encode(params)
        if self.is_legacy:
            params = {name: legacy.written(value) for name, value in params.items()}
        elif interface.tenant:
            params = {**params, "tenant": interface.tenant}
        method = operation.methods[interface.version or "1.0"]
        return jsontext.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    async def ask(
        self, operation: Operation, task: str | None, body: Upload, headers: Mapping[str, str], room: Room
    ) -> AsyncGenerator[tuple[Event, bool]]:
        """Each event of its answer, and whether the next has come already."""
        verb, path = "POST", self._path
        if self.interface.is_rest:
            tenant = f"/{quote(self.interface.tenant, safe='')}" if self.interface.tenant else ""
            verb, path = (
                operation.verb,
                path.rstrip("/") + tenant + operation.path.format(task=quote(task or "", safe="")),
            )
        headers = dict(headers) if self.is_legacy else {**headers, VERSION_HEADER: "1.0"}
        if operation.streams:
            headers["Accept"] = sse.MEDIA_TYPE
        try:
            with await self._http.request(verb, path, headers, body) as response:
                if is_a_stream(response):
                    async with aclosing(self._events(response, room)) as events:
                        async for data, has_more in events:
                            yield await self._event_in(data), has_more
                            del data
                    return
                data = await self._read(response, self._limits.output_bytes, room)
                if response.status in errors.STATUSES and (found := errors.read(data)):
                    raise AgentError(self._name, *found)
                if response.status >= 400:
                    raise self._refusal(response, data)
        except HttpError as error:
            raise self._fault(error) from None
        yield await self._event_in(data), False

    async def _event_in(self, data: bytes) -> Event:
        def read() -> Event:
            reply = jsontext.decode(data, _REPLY, self._limits.json_depth)
            if reply.error is not None:
                raise AgentError(self._name, jsontext.dig(reply.error, "code"), jsontext.dig(reply.error, "message"))
            return messages.read_event(Raw(data.strip()) if reply.result is UNSET else reply.result)

        try:
            return await parse_aside(len(data), read)
        except jsontext.JsonError as error:
            raise self.bad_reply(str(error)) from None
