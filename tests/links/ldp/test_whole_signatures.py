"""Whole-message signatures, through a proxy that meddles; and TLS."""

import base64
import json

import aiohttp
import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.links.ldp.test_chains import new_key
from tests.support.gateway import CALLERS, run_command

pytestmark = pytest.mark.slow


class Meddler:
    def __init__(self):
        self.upstream, self.change, self.seen = None, lambda direction, data: data, []

    async def relay(self, request):
        data = await request.read()
        self.seen.append((request.headers, data))
        changed = self.change("request", data)
        headers = {key: value for key, value in request.headers.items() if key != "Content-Length"}
        async with aiohttp.request(
            request.method, self.upstream + request.path, data=changed, headers=headers
        ) as reply:
            body = self.change("reply", await reply.read())
            signed = {
                key: reply.headers[key]
                for key in ("Content-Digest", "Signature", "Signature-Input")
                if key in reply.headers
            }
            return (
                body if isinstance(body, web.Response) else web.Response(status=reply.status, body=body, headers=signed)
            )


@pytest.fixture
async def signed(launch, delegate, tmp_path, aiohttp_server):
    """The front gateway signs with an old and a new key, and the back one knows only the new."""
    keys = {name: await new_key(tmp_path, name) for name in ("old", "new", "back")}
    peer = {"id": "front", "signing": "full", "public_key": [keys["back"][1], keys["new"][1]]}
    back = await launch(delegate.settings(), gateway={"private_key": keys["back"][0]}, callers={"peer": peer})
    meddler, app = Meddler(), web.Application()
    meddler.upstream, meddler.public_key = back.url, keys["new"][1]
    app.add_routes([web.route("*", "/{path:.*}", meddler.relay)])
    upstream = {"url": str((await aiohttp_server(app)).make_url("")), "signing": "full", "public_key": keys["back"][1]}
    front = await launch(upstream, gateway={"id": "front", "private_key": [keys["old"][0], keys["new"][0]]})
    return front, back, meddler


async def test_a_request_is_signed_as_rfc_9421_says_and_cannot_be_replayed_or_stripped(signed):
    front, back, meddler = signed
    assert (await front.run("hello"))["output"] == {"echo": "hello"}
    headers, data = next(pair for pair in meddler.seen if b"SESSION_PROPOSE" in pair[1])
    parameters, signature = (
        headers[name].split(", ")[1].partition("=")[2] for name in ("Signature-Input", "Signature")
    )
    base = (
        f'"@method": POST\n"@authority": {headers["Host"]}\n"@path": /ldp/messages\n'
        f'"content-digest": {headers["Content-Digest"]}\n"@signature-params": {parameters}'
    )
    key = Ed25519PublicKey.from_public_bytes(base64.b64decode(meddler.public_key))
    key.verify(base64.b64decode(signature.strip(":")), base.encode())
    (await back.post("/ldp/messages", data=data, headers=dict(headers), who=None)).refused(409, "REPLAYED")
    for changed in (
        {},
        {**headers, "Signature": "junk"},
        {**headers, "Host": "localhost:1"},
        {**headers, "Signature-Input": "é"},
    ):
        refusal = await back.post("/ldp/messages", data=data, headers=changed, who=None)
        refusal.refused(401, "UNAUTHENTICATED")
        assert "Signature" not in refusal.headers, "or it could be passed off as the answer to the real request"


@pytest.mark.parametrize(("direction", "runs"), [("request", 0), ("reply", 1)])
async def test_a_changed_byte_is_refused(signed, delegate, direction, runs):
    front, _, meddler = signed
    meddler.change = lambda way, data: data.replace(b"pay 10", b"pay 90") if way == direction else data
    task = await front.run("pay 10")
    assert (task["error"]["code"], "pay 90" in json.dumps(task)) == ("UNAUTHENTICATED", False)
    assert len(delegate.got("TASK_SUBMIT")) == runs


async def test_a_forged_refusal_does_not_get_a_task_sent_again(signed):
    front, _, meddler = signed
    meddler.change = lambda way, data: web.Response(status=429) if way == "reply" and b"TASK_" in data else data
    task = await front.run(1)
    assert (task["error"]["code"], [attempt["sent"] for attempt in task["attempts"]]) == ("UNAUTHENTICATED", [True])


async def test_keygen_keeps_a_key_private_and_never_overwrites_one(tmp_path):
    await new_key(tmp_path, "key")
    assert ((tmp_path / "key").stat().st_mode & 0o777, (await run_command("keygen", "key", home=tmp_path))[0]) == (
        0o600,
        2,
    )


async def test_mutual_tls_with_a_private_ca(launch, delegate, tmp_path):
    authority, files = trustme.CA(), {name: str(tmp_path / name) for name in ("ca", "server", "client", "rogue")}
    authority.cert_pem.write_to_path(files["ca"])
    for name, issuer, identity in (
        ("server", authority, "127.0.0.1"),
        ("client", authority, "front.test"),
        ("rogue", trustme.CA(), "front.test"),
    ):
        issuer.issue_cert(identity).private_key_and_cert_chain_pem.write_to_path(files[name])
    tls = {"tls_cert": files["server"], "tls_key": files["server"], "tls_client_ca": files["ca"]}
    back = await launch(delegate.settings(), gateway=tls, callers={**CALLERS, "peer": {"cert_name": "front.test"}})
    delegates = {
        "good": {"url": back.url, "tls_ca": files["ca"], "tls_cert": files["client"]},
        "no-ca": {"url": back.url, "tls_cert": files["client"]},
        "no-cert": {"url": back.url, "tls_ca": files["ca"]},
        "rogue": {"url": back.url, "tls_ca": files["ca"], "tls_cert": files["rogue"]},
    }
    front = await launch(delegates=delegates)
    assert (await front.run(1))["delegate"] == "good"
    assert [bool(one["skills"]) for one in (await front.get("/v1/delegates"))["items"]] == [True, False, False, False]
    env = {"LDP_GATEWAY_CLIENT_CA": files["ca"], "LDP_GATEWAY_CLIENT_CERT": files["client"]}
    status, out, _ = await run_command("tasks", "--url", back.url, "--json", home=tmp_path, **env)
    assert (status, json.loads(out)["items"][0]["caller"]) == (0, "peer")
