"""A PostgreSQL URL works as in libpq, or the refusal names the cause."""

import os
import shutil
import socket

import pytest
import trustme

from gateway.config.keys import system_context
from gateway.model.codes import NotYet, SetupError
from gateway.store.engine.postgres import admin
from gateway.store.engine.postgres.url import arguments
from tests.conftest import skip_for
from tests.support.postgres import Postgres, why_unavailable


@pytest.fixture(scope="module")
def secure():
    skip_for(why_unavailable())
    server, authority = Postgres(ssl="on", ssl_cert_file="../own", ssl_key_file="../own"), trustme.CA()
    authority.cert_pem.write_to_path(server.folder / "ca")
    trustme.CA().cert_pem.write_to_path(server.folder / "other")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := server.folder / "own")
    own.chmod(0o600)
    shutil.chown(own, server.folder.stat().st_uid)
    with server:
        yield server


@pytest.fixture
def url(secure, monkeypatch, tmp_path):
    """The system trusts the server's authority, and the user has no settings for libpq."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.folder / "ca"))
    system_context.cache_clear()
    yield lambda query: f"{secure.url_of('postgres').replace('test@', 'test:hush@')}?{query.format(secure.folder)}"
    system_context.cache_clear()


@pytest.mark.parametrize(
    "query",
    [
        "sslrootcert=system",
        "sslmode=verify-full&sslrootcert=system&sslcert={}/own",
        "sslmode=verify-full&sslrootcert={}/ca",
        "connect_timeout=10",
        "connect_timeout=0&",
        "connect_timeout=",
        "sslmode=require&keepalives=1&keepalives_idle=30&channel_binding=prefer&gssencmode=disable",
    ],
)
async def test_what_libpq_takes_connects(url, query):
    async with admin.connected(url(query)) as wire:
        assert await wire.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("sslmode=verify-full", "needs a root certificate.*`system`"),
        ("sslmode=verify-ca&sslrootcert={}/none", "sslrootcert names .*none, which is missing"),
        ("sslmode=verify-ca&sslrootcert={}/log", "holds no certificate"),
        ("sslmode=verify-full&sslrootcert={}/other", "certificate is not accepted"),
        ("sslmode=require&sslrootcert=system", "set sslmode=verify-full"),
        ("sslmode=full", "sslmode.*one of"),
        ("connect_timeout=5s", "connect_timeout is not a whole number"),
        ("channel_binding=require", "cannot do what channel_binding asks"),
    ],
)
async def test_what_cannot_work_is_refused_for_good_with_its_cause(url, query, words):
    with pytest.raises(SetupError, match=words) as caught:
        async with admin.connected(url(query)):
            pass
    assert not isinstance(caught.value, NotYet)
    assert "hush" not in str(caught.value)


async def test_the_systems_authorities_vouch_only_for_the_certificates_own_name(url):
    with pytest.raises(SetupError, match="mismatch"):
        async with admin.connected(url("sslrootcert=system").replace("127.0.0.1", "localhost")):
            pass


@pytest.mark.parametrize("password", ["hush/x", "hush?x", "hush#x", "x@y:hush", "[hush]"])
async def test_a_password_that_breaks_the_url_is_not_quoted(password):
    with pytest.raises(SetupError, match="percent-encode") as caught:
        async with admin.connected(f"postgresql://test:{password}@127.0.0.1/none"):
            pass
    assert "hush" not in str(caught.value)


async def test_connect_timeout_ends_the_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://test@127.0.0.1:{silent.getsockname()[1]}/none?connect_timeout=1"
        assert arguments(url)["timeout"] == 1
        with pytest.raises(NotYet, match="did not answer in time"):
            async with admin.connected(url):
                pass


async def test_a_node_writes_and_reads_through_such_a_url(secure, url, launch, delegate):
    settings = {"database": url("sslrootcert=system&connect_timeout=20"), "node": "a"}
    node = await launch(delegate.settings(), gateway=settings, env={"SSL_CERT_FILE": str(secure.folder / "ca")})
    assert await node.events((await node.run(1))["session"], "task_ended")
    await node.stop()
