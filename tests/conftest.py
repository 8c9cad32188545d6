import asyncio
import os
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from hypothesis import settings

from tests.support import a2a_peers, real_agents
from tests.support import postgres as postgres_support
from tests.support.a2a_agent import FakeAgent
from tests.support.agents import ScriptedAgent, sdk_agent
from tests.support.delegate import FakeDelegate
from tests.support.gateway import GatewayProcess
from tests.support.released_store import RELEASE
from tests.support.repository import Repository, add_tools

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests too, as CI does")


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("--slow") or os.environ.get("CI")):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


def pytest_terminal_summary(terminalreporter, config):
    if not (config.getoption("--slow") or os.environ.get("CI")):
        terminalreporter.write_line("The slow tests were left out; add --slow to run them too.")


def is_slow(item):
    return item.get_closest_marker("slow") or {"independent_agent", "postgres", "peers", "release"} & set(
        item.fixturenames
    )


def skip_for(reason):
    if reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres():
    skip_for(postgres_support.why_unavailable())
    with postgres_support.Postgres() as server:
        yield server


@pytest.fixture
async def delegate():
    fake = await FakeDelegate().start()
    yield fake
    await fake.stop()


@pytest.fixture
async def spare():
    """A second delegate."""
    fake = await FakeDelegate().start()
    yield fake
    await fake.stop()


@pytest.fixture
async def listener(aiohttp_raw_server):
    """Keeps what is posted to it, and answers with its `status`, or never."""

    async def take(request):
        server.got.append((dict(request.headers), await request.read()))
        return web.Response(status=server.status or await asyncio.Future())

    server = await aiohttp_raw_server(take)
    server.got, server.status, server.url = [], 200, str(server.make_url("/"))
    return server


@pytest.fixture
async def a2a_agent(aiohttp_raw_server):
    return await FakeAgent().start(aiohttp_raw_server)


@pytest.fixture
def closed_port():
    """It is held, so that no other test's server can come to listen there."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def agent(tmp_path):
    return ScriptedAgent(tmp_path)


@pytest.fixture
def independent_agent(tmp_path):
    """Settings for an agent that shares no code with us: "sdk", "codex" or "qwen"."""

    def settings_for(name, **more):
        if name == "sdk":
            return sdk_agent(**more)
        skip_for(real_agents.why_unavailable())
        return real_agents.real_agent(name, tmp_path / "agent-home", **more)

    return settings_for


@pytest.fixture
def peers():
    skip_for(a2a_peers.why_unavailable())
    return a2a_peers


@pytest.fixture
def release():
    """The last release's command."""
    skip_for(None if RELEASE.exists() else "the last release is not installed; run .ci/install-release")
    return str(RELEASE / "venv/bin/ldp-gateway")


@pytest.fixture
async def launch(request, tmp_path_factory, delegate):
    """Start a gateway with one delegate's settings, or several by name. It stops before `delegate` does.

    With LDP_TEST_POSTGRES=1, each has a PostgreSQL database in place of SQLite.
    """
    async with AsyncExitStack() as stack:

        async def start(only=None, delegates=None, **options):
            if os.environ.get("LDP_TEST_POSTGRES") and "database" not in options.get("gateway", {}):
                shared = {"database": request.getfixturevalue("postgres").new_database(), "node": "only"}
                options["gateway"] = shared | options.get("gateway", {})
                options["limits"] = {"lease_secs": 2} | options.get("limits", {})
            gateway = GatewayProcess(tmp_path_factory.mktemp("gw"), delegates or {"worker": only}, **options)
            stack.push_async_callback(gateway.http.close)
            stack.push_async_callback(gateway.stop_keepers)
            stack.push_async_callback(gateway.stop)
            return await gateway.start()

        yield start


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
def join(database_url, launch):
    """Start a named node on the test's database, as `launch` does."""

    def start(name, only=None, url=database_url, limits=None, gateway=None, **options):
        settings = {"database": url, "node": name, **(gateway or {})}
        return launch(only, gateway=settings, limits={"lease_secs": 3, **(limits or {})}, **options)

    return start


@pytest.fixture
async def relay(launch, delegate):
    return await launch(delegate.settings())


@pytest.fixture
def in_front_of(launch):
    """Start a gateway whose one delegate is another, at which it is the caller alice."""

    def start(back, **options):
        return launch({"url": back.url, "secret": "alice-secret"}, gateway={"id": "ldp:delegate:alice"}, **options)

    return start


@pytest.fixture
def repo(tmp_path):
    return Repository.new(tmp_path / "my repo")


@pytest.fixture
async def studio(launch, agent, repo):
    """A gateway with the project "app", on a host with no git identity."""
    return await launch(agent.settings(), projects=repo.as_project)


@pytest.fixture
def workshop(launch, agent, repo):
    """Start a gateway whose project "app" has these settings, and can run commands."""

    async def start(limits=None, env=None, only=None, delegates=None, **project):
        projects = {"app": {"path": str(repo.path), **project}}
        gateway = await launch(only or agent.settings(), delegates, projects=projects, limits=limits, env=env)
        add_tools(gateway.folder)
        return gateway

    return start


@pytest.fixture
async def host(launch, agent):
    return await launch(agent.settings())
