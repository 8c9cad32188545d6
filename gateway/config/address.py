"""Addresses to listen on."""

import ipaddress
from pathlib import Path


class Address:
    """`HOST:PORT`, or `unix:PATH`."""

    def __init__(self, text: str, base: Path = Path()) -> None:
        self.path: Path | None = None
        self.host, self.port = "", 0
        if text.startswith("unix:") and text != "unix:":
            self.path = (base / Path(text.removeprefix("unix:")).expanduser()).absolute()
            return
        host, _, port = text.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f'{text!r} is no address; write "HOST:PORT", such as "127.0.0.1:8090", or "unix:PATH"')
        self.host, self.port = host.strip("[]"), int(port)

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __eq__(self, other: object) -> bool:
        return str(other) == str(self)

    @property
    def is_local(self) -> bool:
        return self.path is not None or is_loopback(self.host)

    def url(self, tls: bool = False) -> str:
        """Where a client on this machine reaches it."""
        if self.path:
            return str(self)
        reachable = {"0.0.0.0": f"127.0.0.1:{self.port}", "::": f"[::1]:{self.port}"}
        return f"http{'s' * tls}://{reachable.get(self.host, self)}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
