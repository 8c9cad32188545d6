"""`gateway.proxy`. Only the proxy knows where the hosts under `.test` are."""

import ssl

import pytest
import trustme
from aiohttp import web
from yarl import URL

from gateway.config.secrets import Secret
from gateway.links.http_client import HttpClient, NotConnected
from tests.links.ldp.test_chains import new_key
from tests.support.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
async def proxy():
    yield (started := await Proxy().start())
    started.stop()


@pytest.fixture
async def site(aiohttp_raw_server, tmp_path):
    """A TLS server for `site.test`, which keeps the requests that it gets."""

    async def take(request):
        server.got.append(request)
        return web.Response(text="hi")

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("site.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    server = await aiohttp_raw_server(take, ssl=tls)
    server.got, server.ca = [], str(tmp_path / "ca")
    return server


async def test_a_delegate_is_reached_through_it_and_a_reload_changes_it(launch, delegate, proxy):
    url = f"http://worker.test:{delegate.port}"
    gateway = await launch(delegate.settings(url=url), gateway={"proxy": proxy.url}, limits={"retry_secs": 0.3})
    assert (await gateway.run(1))["state"] == "completed"
    assert proxy.asked[-1] == ("POST", f"{url}/ldp/messages")

    proxy.refusal = 502
    task = await gateway.run(2)
    assert ([attempt["sent"] for attempt in task["attempts"]], task["error"]["retryable"]) == ([True], False)
    assert "gateway.proxy" in task["error"]["message"]

    proxy.refusal = None
    gateway.config["gateway"]["proxy"] = proxy.url.replace("p%40ss", "hush")
    await gateway.reload()
    task = await gateway.run(3)
    assert (task["error"]["code"], any(attempt["sent"] for attempt in task["attempts"])) == ("UNAVAILABLE", False)
    assert "HTTP 407" in task["error"]["message"]
    assert "hush" not in f"{task}{gateway.log}"

    gateway.config["gateway"]["proxy"] = proxy.url
    await gateway.reload()
    assert (await gateway.run(4))["state"] == "completed"
    assert [one["body"]["input"] for one in delegate.got("TASK_SUBMIT")] == [1, 4]


async def test_a_webhook_goes_through_a_tunnel_and_a_loopback_delegate_directly(launch, delegate, proxy, site):
    hook = {"url": f"https://a:b@site.test:{site.port}/hook?key=1", "secret": "s"}
    settings = {"proxy": proxy.url.replace("p%40ss", "wrong")}
    gateway = await launch(delegate.settings(), gateway=settings, webhooks={"h": hook}, env={"SSL_CERT_FILE": site.ca})
    assert (await gateway.run(1))["state"] == "completed"
    assert "HTTP 407" in (await until(lambda: gateway.logged("webhook_failing")))[0]["problem"]
    gateway.config["gateway"]["proxy"] = proxy.url
    await gateway.reload()
    [request] = await until(lambda: site.got)
    assert (request.path_qs, request.headers["Authorization"]) == ("/hook?key=1", "Basic YTpi")
    assert "Proxy-Authorization" not in request.headers
    assert set(proxy.asked) == {("CONNECT", f"site.test:{site.port}")}


def client_of(site, proxy, host="site.test"):
    tls = ssl.create_default_context(cafile=site.ca)
    return HttpClient(URL(f"https://{host}:{site.port}"), {}, 30, tls, Secret(proxy.url))


async def test_one_tunnel_carries_many_requests(proxy, site):
    client = client_of(site, proxy)
    for _ in range(2):
        with await client.request("GET", "/", {}, b"") as response:
            assert await response.read(10) == b"hi"
    client.close()
    assert len(proxy.asked) == 1


@pytest.mark.parametrize(
    ("fault", "words"), [(403, "HTTP 403"), (502, "HTTP 502"), ("down", "proxy.*refused"), ("name", "mismatch")]
)
async def test_whatever_keeps_a_tunnel_from_opening_is_not_sent(proxy, site, fault, words):
    if fault == "down":
        proxy.stop()
    proxy.refusal = fault if isinstance(fault, int) else None
    with pytest.raises(NotConnected, match=words):
        await client_of(site, proxy, "other.test" if fault == "name" else "site.test").request("GET", "/", {}, b"")
    assert not site.got


async def test_under_whole_signatures_the_proxys_word_does_not_get_a_task_sent_again(launch, delegate, proxy, tmp_path):
    (front_key, front_public), (back_key, back_public) = [await new_key(tmp_path, name) for name in ("front", "back")]
    peer = {"id": "front", "signing": "full", "public_key": front_public}
    settings = {"private_key": back_key, "allowed_hosts": ["back.test"]}
    back = await launch(delegate.settings(), gateway=settings, callers={"peer": peer})
    upstream = {"url": back.url.replace("127.0.0.1", "back.test"), "signing": "full", "public_key": back_public}
    front = await launch(upstream, gateway={"id": "front", "private_key": front_key, "proxy": proxy.url})
    first = await front.run(1)
    assert first["state"] == "completed"
    proxy.refusal = 407
    task = await front.run(2, session=first["session"])
    assert (task["error"]["code"], [attempt["sent"] for attempt in task["attempts"]]) == ("UNAUTHENTICATED", [True])
