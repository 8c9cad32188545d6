"""A PostgreSQL URL as libpq reads it, where asyncpg differs. No message quotes a part that may be a password."""

import os
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from gateway.config.keys import client_context, system_context

CONNECT_SECS = 5
_HOST = r"(\[[^\]@/]*\]|[^\[\]:,@/#]*)(:\d*)?"
_BEFORE_QUERY = re.compile(rf"postgres(ql)?://([^@/#\[\]]*@)?{_HOST}(,{_HOST})*(/[^#]*)?", re.ASCII)
_VARIABLES = ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "connect_timeout")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
# asyncpg would send these to the server as settings. The nodes' own heartbeats do the work of the keepalives.
_IGNORED = ("fallback_application_name", "keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval")
# libpq options that asyncpg lacks, each with the values that need no support and so are accepted.
_LACKING = {
    "channel_binding": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "gssencmode": ("prefer", "disable"),
    "hostaddr": (),
    "load_balance_hosts": ("disable",),
    "require_auth": (),
    "requirepeer": (),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslcrldir": (),
    "sslsni": ("1",),
}
_NOT_WITH_SYSTEM = ("sslcrl", "sslpassword", "ssl_min_protocol_version", "ssl_max_protocol_version")


class BadUrl(Exception):
    """Its text has the cause and the fix."""


def arguments(url: str) -> dict[str, Any]:
    """For `asyncpg.connect`, from a URL that has passed `check`."""
    base, _, query = url.partition("?")
    given, dropped = _parameters(query), (*_IGNORED, *_LACKING, "connect_timeout")
    kept = "&".join(pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in dropped)
    secs = int(given.get("connect_timeout", 0))
    found: dict[str, Any] = {"dsn": f"{base}?{kept}", "timeout": secs if secs > 0 else CONNECT_SECS}
    if given.get("sslrootcert") == "system":
        cert, key = (Path(given[name]) if name in given else None for name in ("sslcert", "sslkey"))
        found["ssl"] = client_context(None, cert, key) or system_context()
    return found


def check(url: str) -> None:
    base, _, query = url.partition("?")
    if not _BEFORE_QUERY.fullmatch(base) or any("=" not in pair for pair in query.split("&") if pair):
        raise BadUrl("the URL cannot be read; percent-encode its user and password")
    given = _parameters(query)
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,9}\s*", given.get("connect_timeout", "0")):
        raise BadUrl("connect_timeout is not a whole number; give it in seconds, such as connect_timeout=10")
    for name, met in _LACKING.items():
        if name in given and given[name] not in met:
            fix = f"set {name}={met[0]}" if met else "correct the URL by removing it"
            raise BadUrl(f"the driver, asyncpg, cannot do what {name} asks; {fix}")
    _check_tls(given)


def _check_tls(given: dict[str, str]) -> None:
    mode, root = given.get("sslmode"), given.get("sslrootcert")
    for name in _FILES if mode not in (None, "disable", "allow", "prefer") or root == "system" else ():
        if name in given and (name, given[name]) != ("sslrootcert", "system") and not os.access(given[name], os.R_OK):
            raise BadUrl(f"{name} names {given[name]}, which is missing or unreadable; correct its path or its mode")
    if root == "system":
        if mode not in (None, "verify-full"):
            raise BadUrl("sslrootcert=system is safe only if the host's name is checked; set sslmode=verify-full")
        if other := next((name for name in _NOT_WITH_SYSTEM if name in given), None):
            raise BadUrl(f"{other} does not work with sslrootcert=system; set sslrootcert to the authority's PEM file")
    elif mode in ("verify-ca", "verify-full") and not root:
        if not os.path.exists(usual := os.path.expanduser("~/.postgresql/root.crt")):
            fix = "set sslrootcert to the authority's PEM file, or to `system` for the system's authorities"
            raise BadUrl(f"sslmode={mode} needs a root certificate, and there is none at {usual}; {fix}")
    elif root and mode in ("require", "verify-ca", "verify-full"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(root)
        except OSError:
            raise BadUrl(f"sslrootcert names {root}, which holds no certificate; give a PEM file") from None


def _parameters(query: str) -> dict[str, str]:
    """The URL outranks libpq's variables, and an empty value is none."""
    given = {name: os.environ.get(f"PG{name.upper()}", "") for name in _VARIABLES}
    given |= {
        unquote_plus(name): unquote_plus(value) for name, _, value in (pair.partition("=") for pair in query.split("&"))
    }
    return {name: value for name, value in given.items() if value}
