"""Whole-message signatures: RFC 9421 with Ed25519, over an RFC 9530 Content-Digest."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageVerifier,
    HTTPSignatureComponentResolver,
    MappingKeyResolver,
)
from http_message_signatures.algorithms import ED25519

from protocol.ldp.errors import BadSignature

_OF_REQUEST = ('"@method"', '"@authority"', '"@path"', '"content-digest"')
_OF_REPLY = ('"@status"', '"content-digest"', '"content-digest";req', '"signature";req')  # tied to its request
_FIELDS = ("Content-Digest", "Signature-Input", "Signature")
_TAG = "ldp"
_MOST_SIGNATURES = 8

Headers = Mapping[str, str]


def public_text(key: Ed25519PublicKey) -> str:
    return base64.b64encode(key.public_bytes_raw()).decode()


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def content_digest(body: bytes) -> str:
    return f"sha-256=:{base64.b64encode(hashlib.sha256(body).digest()).decode()}:"


class Signer:
    """Signs with every key, so that peers can change over one by one.

    What it covers is fixed, so it writes the signature base itself. The library takes 15 times as long as Ed25519.
    """

    def __init__(self, keys: Sequence[Ed25519PrivateKey]) -> None:
        self._keys = {key_id(key.public_key()): key for key in keys}

    def request(self, method: str, url: str, body: bytes) -> dict[str, str]:
        digest = content_digest(body)
        return self._sign(_OF_REQUEST, (method, *_authority_and_path(url), digest), digest)

    def reply(self, status: int, body: bytes, asked: Headers) -> dict[str, str]:
        digest = content_digest(body)
        return self._sign(_OF_REPLY, (str(status), digest, asked["Content-Digest"], asked["Signature"]), digest)

    def _sign(self, covered: Sequence[str], values: Sequence[str], digest: str) -> dict[str, str]:
        lines = "".join(f"{name}: {value.strip()}\n" for name, value in zip(covered, values, strict=True))
        created, inputs, signatures = int(datetime.now(UTC).timestamp()), [], []
        for id, key in self._keys.items():
            parameters = f'({" ".join(covered)});created={created};keyid="{id}";alg="ed25519";tag="{_TAG}"'
            signature = key.sign(f'{lines}"@signature-params": {parameters}'.encode())
            inputs.append(f"key-{id}={parameters}")
            signatures.append(f"key-{id}=:{base64.b64encode(signature).decode()}:")
        return {"Content-Digest": digest, "Signature-Input": ", ".join(inputs), "Signature": ", ".join(signatures)}


class Verifier:
    """Accepts a signature by any one of a peer's keys. Raises `BadSignature`."""

    def __init__(self, keys: Sequence[Ed25519PublicKey], clock_skew_secs: float) -> None:
        self._ids = [key_id(key) for key in keys]
        resolver = MappingKeyResolver(public_keys=dict(zip(self._ids, keys, strict=True)), private_keys={})
        self._of_requests = HTTPMessageVerifier(signature_algorithm=ED25519, key_resolver=resolver)
        self._of_requests.max_clock_skew = timedelta(seconds=clock_skew_secs)
        # A reply signs its request's signature, which proves it newer than that, whatever the clocks say.
        self._of_replies = HTTPMessageVerifier(signature_algorithm=ED25519, key_resolver=resolver)
        self._of_replies.max_clock_skew = timedelta(days=3650)

    def request(self, method: str, url: str, headers: Headers, body: bytes) -> None:
        message = SimpleNamespace(method=method, url=url, headers=_signed_fields(headers))
        self._verify(self._of_requests, message, _OF_REQUEST, body)

    def reply(self, status: int, headers: Headers, body: bytes, asked: Headers) -> None:
        request = SimpleNamespace(method="POST", url="http://unsigned/", headers=_signed_fields(asked))
        message = SimpleNamespace(status_code=status, headers=_signed_fields(headers), request=request)
        self._verify(self._of_replies, message, _OF_REPLY, body)

    def _verify(self, verifier: HTTPMessageVerifier, message: Any, covered: Sequence[str], body: bytes) -> None:
        if "Signature-Input" not in message.headers:
            raise BadSignature("it has no whole-message signature")
        entries = message.headers["Signature-Input"].split(",")[:_MOST_SIGNATURES]
        # This only picks which signature to check; the library decides what that one says.
        labels = [entry.partition("=")[0].strip() for entry in entries if any(f'"{id}"' in entry for id in self._ids)]
        if not labels:
            raise BadSignature("its whole-message signature is by no key that is listed in `public_key`")
        try:
            [found] = verifier.verify(message, max_age=timedelta(0), expect_tag=_TAG, expect_label=labels[0], body=body)
        except (HTTPMessageSignaturesException, ValueError, OverflowError) as error:
            raise BadSignature(f"its whole-message signature does not hold: {error!s:.200}") from None
        if missing := [name for name in covered if name not in found.covered_components]:
            raise BadSignature(f"its whole-message signature does not cover {missing[0]}")


def _signed_fields(headers: Headers) -> dict[str, str]:
    return {name: headers[name] for name in _FIELDS if name in headers}


@lru_cache(1024)
def _authority_and_path(url: str) -> tuple[str, str]:
    message = SimpleNamespace(method="POST", url=url, headers={})
    resolver: Any = HTTPSignatureComponentResolver(message)  # type: ignore[no-untyped-call]
    return resolver.get_authority(), resolver.get_path()
