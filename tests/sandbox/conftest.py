import pytest

from gateway.processes.sandbox.confine import why_impossible
from tests.conftest import skip_for
from tests.support.sandbox import Desk, confined, equip


@pytest.fixture(scope="session")
def bubblewrap():
    skip_for(why_impossible())


@pytest.fixture
def boxed(bubblewrap, launch, agent, repo):
    """Start a gateway, and give a session on its project. `settings` are the confined delegate's."""

    async def start(sandbox=None, settings=None, project=None, **options):
        delegates = {"boxed": confined(agent, sandbox, **(settings or {})), "bare": agent.settings()}
        projects = {"app": {"path": str(repo.path), **(project or {})}}
        return await Desk.open(equip(await launch(delegates=delegates, projects=projects, **options)))

    return start
