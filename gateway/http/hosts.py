"""A web page can reach a loopback port by pointing its own name there, but it cannot hide that name."""

from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web

from gateway.config.address import is_loopback
from gateway.config.schema import GatewaySettings
from gateway.model.codes import Code, Refusal

_PROBES = ("/healthz", "/readyz")


def check_host(request: web.Request, settings: GatewaySettings) -> None:
    if (host := _foreign_name(request.headers.get("Host", "localhost"))) is None:
        return
    address = request.get_extra_info("sockname")
    if isinstance(address, tuple) and is_loopback(address[0]) and request.path not in _PROBES:
        allowed = [name.lower() for name in settings.allowed_hosts]
        if host not in (*allowed, urlsplit(settings.public_url or "").hostname) and "*" not in allowed:
            fix = "set gateway.public_url, or add it to gateway.allowed_hosts"
            raise Refusal(Code.FORBIDDEN, f"this gateway is not known as {host!r:.200}; {fix}")


def is_foreign(request: web.Request) -> bool:
    over_tcp = isinstance(request.get_extra_info("sockname"), tuple)
    return over_tcp and _foreign_name(request.headers.get("Host", "localhost")) is not None


@lru_cache(64)
def _foreign_name(header: str) -> str | None:
    name, _, port = header.rpartition(":")
    host = (name if name and port.isdecimal() else header).strip("[]").lower()
    return None if is_loopback(host) else host
