"""Reading an agent's card, of either version."""

from msgspec.json import Decoder

from protocol import jsontext
from protocol.a2a.messages import Wire
from protocol.a2a.requests import Version, version_named

JSON_RPC, REST = "JSONRPC", "HTTP+JSON"
GATEWAY_EXTENSION = "urn:ldp-gateway:a2a:1"  # on the card of one of our gateways
HOPS_HEADER = "LDP-Gateway-Hops"  # for such a gateway: those that the task has come through, each percent-encoded


class Interface(Wire):
    url: str = ""
    protocol_binding: str | None = None
    protocol_version: str | None = None
    tenant: str | None = None
    transport: str | None = None  # of 0.3

    @property
    def is_rest(self) -> bool:
        return self._binding == REST

    @property
    def version(self) -> Version | None:
        """None if we cannot speak to it. Later minor versions read 1.0."""
        stated = self.protocol_version or "1.0"
        version = "1.0" if stated.startswith("1.") else "0.3" if stated.startswith("0.2") else version_named(stated)
        return version if self._binding == JSON_RPC or (self.is_rest and version == "1.0") else None

    @property
    def _binding(self) -> str:
        return (self.protocol_binding or self.transport or JSON_RPC).upper()


class Skill(Wire):
    id: str = ""
    description: str | None = None


class Extension(Wire):
    uri: str = ""
    required: bool | None = None
    params: dict[str, object] | None = None


class Capabilities(Wire):
    streaming: bool | None = None
    extensions: list[Extension] | None = None


class Card(Wire):
    name: str
    description: str | None = None
    version: str | None = None
    capabilities: Capabilities | None = None
    skills: list[Skill] | None = None
    supported_interfaces: list[Interface] | None = None
    url: str | None = None  # of 0.3, as are the rest
    preferred_transport: str | None = None
    protocol_version: str | None = None
    additional_interfaces: list[Interface] | None = None

    @property
    def interfaces(self) -> list[Interface]:
        """Those that we can speak to, best first."""
        old = [Interface(self.url or "", self.preferred_transport), *(self.additional_interfaces or ())]
        for one in old:
            one.protocol_version = self.protocol_version or "0.3"
        return [one for one in (*(self.supported_interfaces or ()), *old) if one.url and one.version]

    @property
    def extensions(self) -> list[Extension]:
        return (self.capabilities and self.capabilities.extensions) or []

    @property
    def gateway_id(self) -> str | None:
        ids = (jsontext.dig(one.params, "id") for one in self.extensions if one.uri == GATEWAY_EXTENSION)
        return next((one for one in ids if isinstance(one, str)), None)


_CARD = Decoder(Card)


def read_card(data: bytes, max_depth: int) -> Card:
    return jsontext.decode(data.removeprefix(jsontext.BOM), _CARD, max_depth)
