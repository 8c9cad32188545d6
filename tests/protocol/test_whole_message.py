"""Our signatures beside those of a library that knows all of RFC 9421."""

from datetime import datetime
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver
from http_message_signatures.algorithms import ED25519

from protocol.ldp.errors import BadSignature
from protocol.whole_message import Signer, Verifier, key_id

KEY, BODY, URL = Ed25519PrivateKey.generate(), b'{"pay": 10}', "http://peer/ldp/messages"
ID = key_id(KEY.public_key())
OF_REQUEST = ["@method", "@authority", "@path", "content-digest"]
OF_REPLY = ["@status", "content-digest", '"content-digest";req', '"signature";req']


def by_the_library(covered, like=None, **message):
    """`like` is a message of ours, whose time it takes."""
    message = SimpleNamespace(headers={}, **message)
    created = (
        like and datetime.fromtimestamp(int(like["Signature-Input"].split("created=")[1].split(";")[0])).astimezone()
    )
    resolver = MappingKeyResolver(public_keys={}, private_keys={ID: KEY})
    HTTPMessageSigner(signature_algorithm=ED25519, key_resolver=resolver).sign(
        message, key_id=ID, label=f"key-{ID}", tag="ldp", created=created, covered_component_ids=covered, body=BODY
    )
    return message.headers


@pytest.mark.parametrize("url", [URL, "https://Peer.example:443/a%20b/ldp/messages", "http://[::1]:8090"])
def test_a_request_and_its_reply_are_signed_to_the_byte_as_the_library_does(url):
    asked = Signer([KEY]).request("POST", url, BODY)
    assert asked == by_the_library(OF_REQUEST, asked, method="POST", url=url)
    reply, request = Signer([KEY]).reply(429, BODY, asked), SimpleNamespace(method="POST", url=url, headers=asked)
    assert reply == by_the_library(OF_REPLY, reply, status_code=429, request=request)


@pytest.mark.parametrize("left_out", OF_REQUEST[:3])
def test_a_request_must_be_covered_whole(left_out):
    verifier = Verifier([KEY.public_key()], 60)
    verifier.request("POST", URL, by_the_library(OF_REQUEST[::-1], method="POST", url=URL), BODY)
    headers = by_the_library([name for name in OF_REQUEST if name != left_out], method="POST", url=URL)
    with pytest.raises(BadSignature, match=f'does not cover "{left_out}"'):
        verifier.request("POST", URL, headers, BODY)


@pytest.mark.parametrize("left_out", ["@status", *OF_REPLY[2:]])
def test_a_reply_must_be_tied_to_its_request(left_out):
    request = SimpleNamespace(method="POST", url=URL, headers=Signer([KEY]).request("POST", URL, BODY))
    headers = by_the_library([name for name in OF_REPLY if name != left_out], status_code=200, request=request)
    with pytest.raises(BadSignature, match="does not cover"):
        Verifier([KEY.public_key()], 60).reply(200, headers, BODY, request.headers)
