"""Which hosts and addresses a sandbox may reach. There is no I/O here."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

Address = IPv4Address | IPv6Address

_TARGET = re.compile(r"(?:([a-z0-9_*][a-z0-9_.*-]{0,252}?)\.?|\[([0-9a-f:.]{2,45})\])(?::([0-9]{1,5}))?")
_ENDING_IN_IPV4 = [ip_network(one) for one in ("::ffff:0:0/96", "64:ff9b::/96")]
# Clouds serve credentials here too, beside the link-local range.
_METADATA = [ip_address(one) for one in ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")]


class Scope(Enum):
    PUBLIC = auto()
    PRIVATE = auto()
    LOOPBACK = auto()
    LINK_LOCAL = auto()


class Target(NamedTuple):
    """Also an entry of `network`, whose host may have a `*`, and which without a port stands for all."""

    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def address(self) -> Address | None:
        """If it needs no resolving."""
        try:
            return ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            return None

    def covers(self, other: "Target") -> bool:
        return self.port in (None, other.port) and fnmatchcase(other.host, self.host)


def parse(text: str, default_port: int | None = None) -> Target | None:
    """`HOST[:PORT]`, in the one spelling by which it is compared and shown."""
    if not (text.isascii() and (found := _TARGET.fullmatch(text.lower()))):
        return None
    target = Target(found[1] or found[2], int(found[3]) if found[3] else default_port)
    if target.port is not None and not 0 < target.port < 2**16:
        return None
    return target if found[1] else Target(str(target.address), target.port) if target.address else None


def scope_of(address: Address) -> Scope:
    address = _plain(address)
    if address.is_loopback or address.is_unspecified:
        return Scope.LOOPBACK
    if address.is_link_local or address in _METADATA:
        return Scope.LINK_LOCAL
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    is_public = address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)
    return Scope.PUBLIC if is_public else Scope.PRIVATE


def admits(entries: Iterable[Target], target: Target, address: Address) -> bool:
    """Whether a target that is allowed may be reached at an address to which it resolved.

    Whoever owns a name chooses its address. So only a name that is spelled out may lead to a private one, and no name
    to this host or its link.
    """
    scope = scope_of(address)
    return scope is Scope.PUBLIC or any(
        _plain(entry.address) == _plain(address) or (entry.host == "localhost" and address.is_loopback)
        if entry.address
        else scope is Scope.PRIVATE and entry.host == target.host
        for entry in entries
        if entry.port in (None, target.port)
    )


def _plain(address: Address) -> Address:
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in _ENDING_IN_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address
