"""The values that tables take, each with what it must be: URLs, hosts, secrets and commands."""

import base64
import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from annotated_types import MaxLen

from gateway.config.fields import (
    GivenSecret,
    Many,
    Name,
    Reading,
    Then,
    must,
    read_path,
)
from gateway.model import hosts


def is_url(text: str, *schemes: str) -> bool:
    with suppress(ValueError):
        return bool((parts := urlsplit(text)).scheme in schemes and parts.hostname and parts.port != 0)
    return False


def webhook_key(text: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(text[6:] + "==") if text.startswith("whsec_") else text.encode()
    return b""


def _find_program(command: tuple[str, ...], reading: Reading) -> tuple[str, ...]:
    """A relative path is resolved here, as the agent starts in another folder."""
    return (str(read_path(command[0], reading)), *command[1:]) if command and "/" in command[0] else command


_NO_URL = 'it is not a whole URL; write one such as "{}"'

Url = Annotated[str, must(lambda url: is_url(url, "http", "https"), _NO_URL.format("https://host.example:8443"))]
ProxyUrl = Annotated[
    GivenSecret,
    must(lambda url: is_url(url.value, "http"), 'it is not an http:// URL; write one such as "http://proxy:3128"'),
]
SecretUrl = Annotated[
    GivenSecret, must(lambda url: is_url(url.value, "http", "https"), _NO_URL.format("https://hooks.example/gateway"))
]
WebhookSecret = Annotated[
    GivenSecret,
    must(lambda secret: webhook_key(secret.value), 'it holds no key; give it a text, or "whsec_" and a key in base64'),
]
DatabaseUrl = Annotated[
    GivenSecret,
    must(
        lambda url: re.match("postgres(ql)?://", url.value),
        'it is not a PostgreSQL URL; write one such as "postgresql://user@host/name", or remove it to use SQLite',
    ),
]
NodeName = Annotated[Name, MaxLen(100), must(str.isprintable, "it has a control character; write it as printable text")]
FilledSecret = Annotated[
    GivenSecret, must(lambda secret: secret.value, "it is empty; give it a value, or remove the key")
]
Token = Annotated[
    FilledSecret,
    must(
        lambda token: token.value.isascii() and token.value.isprintable(),
        "it cannot be sent in a header; use one line of printable ASCII",
    ),
]
Host = Annotated[
    str,
    must(
        hosts.parse,
        'it is not a host; write one with no scheme or path, such as "pypi.org", "*.example.com" or "127.0.0.1:5432"',
    ),
]
Command = Annotated[Many[str], Then(_find_program)]
