"""Trying a delegate as a task would, up to the moment when the task would be sent."""

import asyncio
from pathlib import Path

from gateway.config.schema import (
    A2aDelegateSettings,
    AcpDelegateSettings,
    Config,
    DelegateSettings,
    LdpDelegateSettings,
)
from gateway.confinement.probe import try_sandbox
from gateway.links.a2a.delegate import A2aDelegate
from gateway.links.acp.delegate import AcpDelegate
from gateway.links.acp.launch import first_launch
from gateway.links.acp.pool import ProcessPool
from gateway.links.acp.session import MODE_FIX, AcpSession
from gateway.links.ldp.delegate import LdpDelegate
from gateway.links.link import Delegate, Link, LinkChanged, NotSent, Worksite
from gateway.model import clock
from gateway.model.codes import Code, SetupError
from gateway.model.findings import Finding
from gateway.model.states import TaskState
from gateway.model.tasks import Task
from gateway.model.vocabulary import TEXT
from protocol.ids import new_id

_CARD_FIX = "start the delegate, or correct its `url`, `protocol`, `token` or `tls_` keys"
_START_FIX = "run its `command` by hand, as the gateway's user: it must speak ACP on stdio"


async def try_delegate(
    settings: DelegateSettings, config: Config, sender: str, pool: ProcessPool, scratch: Path
) -> list[Finding]:
    if isinstance(settings, LdpDelegateSettings):
        return await _try_ldp_delegate(settings, config, sender)
    if isinstance(settings, A2aDelegateSettings):
        return [await _try_card(settings, config, sender)]
    if not settings.sandbox:
        return await _try_agent(settings, config, pool, scratch)
    launch = first_launch(settings)
    inside = await asyncio.to_thread(try_sandbox, settings, launch.agent, launch.environment, config, scratch)
    return [inside] if inside.result == "failed" else [inside, *await _try_agent(settings, config, pool, scratch)]


async def _try_card(settings: A2aDelegateSettings, config: Config, sender: str) -> Finding:
    subject = f"delegates.{settings.name}"
    try:
        delegate = A2aDelegate(settings, config, sender)
    except SetupError as error:
        return Finding.failure(subject, "tls", str(error), "correct its `tls_` keys")
    await delegate.refresh()
    await delegate.close()
    if (peer := delegate.peer) is None:
        problem = delegate.breaker.problem or ""
        fix = "add that origin to `origins`, if you trust it" if "`origins`" in problem else _CARD_FIX
        return Finding.failure(subject, "card", problem, fix)
    offer = (
        f"{peer.card.name:.100} speaks A2A {peer.endpoint.interface.version}, and offers {', '.join(delegate.skills)}"
    )
    if needed := [one.uri for one in peer.card.extensions if one.required]:
        problem = f"{offer}, but requires the extension {needed[0]:.200}"
        return Finding(subject, "card", "warning", problem, "name it as A2A-Extensions in `headers`")
    return Finding(
        subject, "card", "ok", f"{offer} at {peer.endpoint.interface.url:.200}; only a task proves its token"
    )


async def _try_ldp_delegate(settings: LdpDelegateSettings, config: Config, sender: str) -> list[Finding]:
    subject = f"delegates.{settings.name}"
    try:
        delegate = LdpDelegate(settings, config, sender)
    except SetupError as error:
        return [Finding.failure(subject, "tls", str(error), "correct its `tls_` keys")]
    try:
        await delegate.refresh()
        if problem := delegate.breaker.problem:
            fix = "add that domain there, if you trust it" if "trusted_domains" in problem else _CARD_FIX
            return [Finding.failure(subject, "card", problem, fix)]
        card = Finding(subject, "card", "ok", f"{delegate.id} offers {', '.join(delegate.skills)}")
        if not delegate.skills:
            fix = "give the delegate a capability, or remove it"
            card = Finding(subject, "card", "warning", f"{delegate.id} offers no skill of its own", fix)
        try:
            link = await _open(delegate)
        except NotSent as refusal:
            fix = (
                f"check its `secret` and `token`, and that the delegate admits {sender} "
                f"from the trust domain {config.gateway.trust_domain}; if it expects another id, set gateway.id"
            )
            return [card, Finding.failure(subject, "handshake", refusal.error.message, fix)]
        link.release()
        return [card, Finding(subject, "handshake", "ok", f"it agreed on {link.conversation.payload_mode}")]
    finally:
        await delegate.close()


async def _try_agent(settings: AcpDelegateSettings, config: Config, pool: ProcessPool, scratch: Path) -> list[Finding]:
    subject, delegate = f"delegates.{settings.name}", AcpDelegate(settings, config, pool, scratch)
    started = Finding(subject, "spawn", "ok", "it started, and speaks ACP")
    opened = Finding(subject, "login", "ok", "it opened a session without asking for one")
    try:
        await delegate.refresh()
        if problem := delegate.breaker.problem:
            return [Finding.failure(subject, "spawn", problem, _START_FIX)]
        link = await _open(delegate)
        link.release()
        assert isinstance(link, AcpSession)
        return [started, opened, _asking(subject, settings, link)]
    except NotSent as refusal:
        steps: dict[str, tuple[list[Finding], str]] = {
            Code.AGENT_AUTH_REQUIRED: ([started], "login"),
            Code.AGENT_MODE_FAILED: ([started, opened], "asking"),
            Code.INVALID_OPTION: ([started, opened], "options"),
        }
        passed, step = steps.get(refusal.error.code, ([], "spawn"))
        return [*passed, Finding.failure(subject, step, refusal.error.message, _START_FIX)]
    finally:
        await delegate.close()


def _asking(subject: str, settings: AcpDelegateSettings, session: AcpSession) -> Finding:
    if mode := session.chooser.wanted_mode:
        return Finding(subject, "asking", "ok", f"it is in mode {mode}")
    if session.agent.name and session.doubt:
        problem, _, fix = session.doubt.rpartition("; ")
        return Finding(subject, "asking", "warning", problem, fix)
    if asks_by := session.agent.asks_by:
        return Finding(subject, "asking", "ok", f"it is told to by {asks_by}")
    if session.agent.name or settings.permissions == "allow":
        return Finding(subject, "asking", "ok", "it need not ask")
    if not settings.mode_warning:
        return Finding(subject, "asking", "ok", "not tried, as it has no `mode` and `mode_warning` is off")
    return Finding(subject, "asking", "warning", "it has no known mode, so it may act without asking", MODE_FIX)


async def _open(delegate: Delegate) -> Link:
    """The link is for one task alone, so it is closed on release, and no conversation is touched."""
    task = Task(
        id=new_id(),
        caller="check",
        session=new_id(),
        state=TaskState.QUEUED,
        skill="",
        delegate=delegate.name,
        frame=0,
        context="task",
        payload_mode=TEXT,
        created_at=clock.now(),
    )

    async def nothing_stored() -> None: ...

    try:
        return await delegate.open_link(task, nothing_stored, Worksite())
    except LinkChanged:  # an agent that was recognised only once it ran
        return await delegate.open_link(task, nothing_stored, Worksite())
