"""Claims that the gateway signs now and believes later, so that it need not remember them."""

import base64
import hmac
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")


def seal(claim: object, key: bytes) -> str:
    text = base64.urlsafe_b64encode(msgspec.json.encode(claim)).rstrip(b"=")
    return (text + b"." + _signature(text, key)).decode()


def unseal(sealed: bytes, shape: type[T], key_for: Callable[[T], bytes | None]) -> T | None:
    text, _, signature = sealed.partition(b".")
    if (claim := unproven(sealed, shape)) is None or not (key := key_for(claim)):
        return None
    return claim if hmac.compare_digest(signature, _signature(text, key)) else None


def unproven(sealed: bytes, shape: type[T]) -> T | None:
    """What it claims, which anyone could have written."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(base64.urlsafe_b64decode(sealed.partition(b".")[0] + b"=="), type=shape)
    return None


def _signature(text: bytes, key: bytes) -> bytes:
    return hmac.new(key, text, "sha256").hexdigest().encode()
