"""Background loops outlive their faults, and do not wait for each other."""

from pathlib import Path
from random import Random

from gateway.config.schema import Config
from gateway.core.dispatch.router import Router
from gateway.links.absent import AbsentDelegate
from tests.support import wire
from tests.support.waiting import until


def with_bug(where, trigger):
    return {"PYTHONPATH": str(Path(wire.__file__).with_name("bug")), "BUG": where, "BUG_FILE": str(trigger)}


async def test_the_webhook_loop_goes_on_after_a_bug(launch, delegate, listener, tmp_path):
    env = with_bug("gateway.links.webhook:WebhookSender.post", tmp_path / "bug")
    hooks = {"chat": {"url": listener.url, "secret": "s"}}
    gateway = await launch(delegate.settings(), env=env, webhooks=hooks, limits={"connect_secs": 2})
    (tmp_path / "bug").touch()
    await gateway.run(1)
    await until(lambda: listener.got)
    assert gateway.take_errors() == {"background_fault"}


async def test_the_card_loop_goes_on_after_a_bug(launch, delegate, tmp_path):
    env = with_bug("gateway.links.ldp.delegate:LdpDelegate.refresh", tmp_path / "bug")
    gateway = await launch(delegate.settings(), env=env, limits={"card_secs": 0.1})
    (tmp_path / "bug").touch()
    await until(lambda: gateway.logged("background_fault"))
    delegate.card["capabilities"].append({"name": "new"})

    async def is_known():
        return "new" in (await gateway.delegate())["skills"]

    await until(is_known)
    assert gateway.take_errors() == {"background_fault"}


def test_a_card_may_lose_its_skill_while_a_task_is_routed():
    delegates = [AbsentDelegate("a"), AbsentDelegate("b")]
    chosen, route = Router(Config(), delegates, Random(1)).choose("gone", delegates)
    assert (chosen in delegates, set(route.scores)) == (True, {"a", "b"})
