import asyncio
import ssl

import aiohttp
import pytest
import trustme

from tests.support.delegate import SECRET, result
from tests.support.waiting import alive, until


async def test_a_reload_changes_callers_limits_and_delegates_and_leaves_running_tasks_alone(
    launch, agent, delegate, tmp_path
):
    gateway = await launch(agent.settings(max_concurrent=1))
    running = await gateway.submit(f"say('a'); wait_for({str(tmp_path / 'go')!r}); say('b')")
    await until(lambda: gateway.said(running["session"], "a"))
    queued = await gateway.submit("say('c')")
    delegate.card["capabilities"] = [{"name": "review"}]
    gateway.config["delegates"] = {"other": delegate.settings()}
    gateway.config["callers"]["carol"] = {"token": "carol-token"}
    gateway.config["limits"]["body_bytes"] = 2000
    gateway.config["gateway"] |= {"state_dir": "elsewhere", "wait_secs": 1}
    assert (await gateway.reload())["needs_restart"] == ["gateway.state_dir"]

    assert (await gateway.run(1, "review", who="carol"))["state"] == "completed"
    (await gateway.submit("x" * 2000, "review")).refused(413, "TOO_LARGE")
    (await gateway.submit("say('d')")).refused(422, "NO_DELEGATE")
    (tmp_path / "go").touch()
    assert (await gateway.ended(running))["output"]["text"] == "ab"
    assert (await gateway.ended(queued))["error"]["code"] == "NO_DELEGATE"
    await until(lambda: not alive(agent.pids()[0]))
    assert not (gateway.folder / "elsewhere").exists()


async def test_a_bad_file_changes_nothing_and_says_why(relay):
    relay.config["callers"]["carol"] = {"token": "carol-token"}
    relay.config["limits"]["body_byte"] = 1
    assert "did you mean `body_bytes`" in (await relay.reload())["problem"]
    del relay.config["limits"]["body_byte"]
    relay.config["delegates"]["safe"] = {"url": "https://127.0.0.1:1", "tls_ca": "missing.pem"}
    assert "missing.pem" in (await relay.reload())["problem"]
    assert "not valid TOML" in (await relay.reload("[gateway"))["problem"]
    assert (await relay.metrics())["config_ok"] == 0
    assert (await relay.get("/v1/whoami", who="carol")).status == 401
    assert (await relay.run(1))["state"] == "completed"


async def test_a_revoked_callers_streams_end_and_the_others_go_on(relay):
    streams = {}
    for who in ("alice", "bob"):
        url = f"{relay.url}/v1/sessions/{(await relay.run(1, who=who))['session']}/events"
        headers = {"Authorization": f"Bearer {who}-token", "Accept": "text/event-stream"}
        streams[who] = await relay.http.get(url, headers=headers)
    pass_of_bob = (await relay.post("/v1/sign-in", {}, who="bob"))["token"]
    hello = relay.ldp().envelope("HELLO", delegate_id="a")
    await relay.ldp().post(hello)
    relay.config["callers"]["bob"]["token"] = "new-token"
    await relay.reload()

    with pytest.raises(aiohttp.ClientPayloadError):
        await streams["bob"].read()
    assert (await relay.get("/v1/whoami", headers={"Authorization": f"Bearer {pass_of_bob}"})).status == 401
    await relay.post(streams["alice"].url.path.replace("/events", "/close"))
    assert b"session_closed" in await streams["alice"].read()
    (await relay.ldp().post(hello)).refused(409, "REPLAYED")


async def test_a_delegates_new_secret_and_url_apply_to_new_tasks_only(relay, delegate, spare):
    release = asyncio.Event()

    async def slowly(message):
        await release.wait()
        return result(message)

    delegate.on["TASK_SUBMIT"] = slowly
    running = await relay.submit(1)
    await until(lambda: delegate.got("TASK_SUBMIT"))
    spare.secret = "another"
    relay.config["delegates"]["worker"] = spare.settings()
    await relay.reload()
    release.set()
    assert (await relay.ended(running))["state"] == "completed"
    assert (await relay.run(2))["error"]["code"] == "UNAUTHENTICATED"  # it signs with a secret that we lack

    spare.secret = SECRET
    relay.config["delegates"]["worker"]["max_concurrent"] = 5
    await relay.reload()
    assert (await relay.run(3))["state"] == "completed"
    assert [len(one.got("TASK_SUBMIT")) for one in (delegate, spare)] == [1, 1]


async def test_an_agent_is_restarted_only_when_its_start_has_changed(launch, agent):
    gateway = await launch(agent.settings(env={"KEY": "old", "OFFERS": "load"}))
    session = (await gateway.run("say('a')"))["session"]
    gateway.config["delegates"]["worker"]["permissions"] = "deny"
    await gateway.reload()
    assert (await gateway.run("ask()", session=session))["output"]["text"] == "reject_once"
    assert len(agent.pids()) == 1

    gateway.config["delegates"]["worker"]["env"]["KEY"] = "new"
    await gateway.reload()
    assert (await gateway.run("say(os.environ['KEY'])", session=session))["output"]["text"] == "new"
    assert len(agent.got("session/load")) == 1


async def test_a_new_certificate_is_served_after_a_reload(launch, delegate, tmp_path):
    def certify():
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
        authority.configure_trust(context := ssl.create_default_context())
        return context

    old = certify()
    gateway = await launch(delegate.settings(), gateway={"tls_cert": str(tmp_path / "server.pem")})
    assert (await gateway.http.get(gateway.url + "/healthz", ssl=old)).status == 200
    new = certify()
    await gateway.reload()
    assert (await gateway.http.get(gateway.url + "/healthz", ssl=new)).status == 200
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await gateway.http.get(gateway.url + "/healthz", ssl=old)


async def test_the_environment_outranks_the_file(launch, delegate, tmp_path):
    env = {
        "LDP_GATEWAY_LISTEN": f"127.0.0.1:0, unix:{tmp_path}/s",
        "LDP_GATEWAY_SOCKET_MODE": "0660",
        "LDP_GATEWAY_LIMITS_BODY_BYTES": "500",
        "LDP_GATEWAY_ID": "123",
        "LDP_GATEWAY_PORT": "tcp://set.by.kubernetes:80",
    }
    gateway = await launch(delegate.settings(), limits={"body_bytes": 5000}, env=env)
    assert gateway.logged("ready")[0]["id"] == "123"
    assert (tmp_path / "s").stat().st_mode & 0o777 == 0o660
    (await gateway.submit("x" * 500)).refused(413, "TOO_LARGE")
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(tmp_path / "s"))) as http:
        assert (await http.get("http://anything/readyz")).status == 200
