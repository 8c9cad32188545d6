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
    with suppress(ValueError, RecursionError):
        claim = msgspec.json.decode(base64.urlsafe_b64decode(text + b"=="), type=shape)
        if (key := key_for(claim)) and hmac.compare_digest(signature, _signature(text, key)):
            return claim
    return None


def _signature(text: bytes, key: bytes) -> bytes:
    return hmac.new(key, text, "sha256").hexdigest().encode()
