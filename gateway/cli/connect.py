"""Reaching the gateway that a client command means."""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urlsplit

from gateway import pauses
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note, print_json
from gateway.client import Client, GatewayError, Refused
from gateway.config import secrets
from gateway.config.address import Address, is_loopback
from gateway.config.keys import client_context
from gateway.model.codes import Code, SetupError
from gateway.store.engine.folder import FolderBusy, announced_url

if TYPE_CHECKING:
    from gateway.config.schema import Config

T = TypeVar("T")

_NO_ANSWER = "UNREACHABLE"
_TLS_VARIABLES = ("LDP_GATEWAY_CLIENT_CA", "LDP_GATEWAY_CLIENT_CERT", "LDP_GATEWAY_CLIENT_KEY")
_USAGE_FAULTS = (
    Code.UNAUTHENTICATED,
    Code.INVALID_MESSAGE,
    Code.INVALID_ANSWER,
    Code.INVALID_CURSOR,
    Code.INVALID_OPTION,
)
is_own_gateway = ContextVar("is_own_gateway", default=False)
is_on_this_host = ContextVar("is_on_this_host", default=False)


class Target(NamedTuple):
    url: str | None
    token: str | None
    config: Path | None

    def named(self) -> tuple[str | None, str | None]:
        """The URL and token that the user gave."""
        return self.url or os.environ.get("LDP_GATEWAY_URL"), self.token or os.environ.get("LDP_GATEWAY_TOKEN")

    def read_config(self) -> "Config":
        from gateway.cli.host import read_config  # slow to import, and not needed beside a URL and a token

        return read_config(self.config, need_secrets=False)


def with_client(target: Target, command: Callable[[Client], Awaitable[T]], *, as_json: bool = False) -> T:
    async def run() -> T:
        async with _client(target) as client:
            return await command(client)

    try:
        return pauses.run(run())  # the command may be its own gateway
    except UnicodeEncodeError:
        fail("an argument is not UTF-8 text", BAD_USAGE)
    except SetupError as error:
        fail(str(error), BAD_USAGE)
    except Refused as error:
        if as_json:
            files = {"files": error.files} if error.files else {}
            checkout = {"checkout": error.checkout} if error.checkout else {}
            print_json({"status": error.status, "code": error.code, "detail": error.detail, **files, **checkout})
        elif any(name not in error.detail for name in error.files):  # which names only the first few
            for name in error.files:
                note(name)
        hint = _token_hint(target) if error.code == Code.UNAUTHENTICATED else ""
        fail(f"{error}{hint}", BAD_USAGE if error.code in _USAGE_FAULTS else WORK_FAILED)
    except GatewayError as error:
        if as_json:
            print_json({"status": None, "code": _NO_ANSWER, "detail": str(error)})
        fail(str(error), WORK_FAILED)


def _token_hint(target: Target) -> str:
    from_config = "; or see that the config has an operator with a token, and restart the gateway if that is new"
    return f" (pass --token, or set LDP_GATEWAY_TOKEN{'' if any(target.named()) else from_config})"


def daemon_addresses(target: Target) -> tuple[str, str]:
    """Where this command reaches a running gateway, and where others do."""
    url, token = target.named()
    if url and token:
        return url, url
    config = target.read_config()
    if not (url or config.path or announced_url(config.gateway.state_dir)):
        fail("no gateway is running; start one with `ldp-gateway serve`", WORK_FAILED)
    own = _configured_url(config)
    return (url, url) if url and not _same_place(url, own) else (own, config.gateway.public_url or own)


@asynccontextmanager
async def _client(target: Target) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        named_url, token = target.named()
        url = named_url
        if not (url and token):
            config = target.read_config()
            if not url:
                url = _configured_url(config) if config.path else await _default_url(config, stack)
            # The operator's token goes only to the gateway that it belongs to.
            if not token and (not named_url or _same_place(url, _configured_url(config))):
                token = _operator_token(config)
        try:
            tls = client_context(*(Path(name) if name else None for name in map(os.environ.get, _TLS_VARIABLES)))
            client = Client(url, token, tls=tls, on_outage=lambda _: note("\nthe gateway is away; reconnecting"))
        except ValueError as error:
            raise SetupError(str(error)) from None
        is_on_this_host.set(not named_url or _is_local(url))
        yield await stack.enter_async_context(client)


def _configured_url(config: "Config") -> str:
    return announced_url(config.gateway.state_dir) or config.gateway.listen[0].url(config.gateway.tls_cert is not None)


def _is_local(url: str) -> bool:
    host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
    return url.startswith("unix:") or is_loopback(host)


def _same_place(one: str, other: str) -> bool:
    return (
        len({url.rstrip("/").removeprefix("http://").replace("localhost:", "127.0.0.1:") for url in (one, other)}) == 1
    )


def _operator_token(config: "Config") -> str | None:
    if not config.callers:
        with suppress(ValueError):
            return secrets.read_secret(secrets.local_secret_path(config.gateway.state_dir)).value
    tokens = (caller.token for caller in config.callers if caller.operator)
    return next((token.value for token in tokens if token and token is not secrets.UNREADABLE), None)


async def _default_url(config: "Config", stack: AsyncExitStack) -> str:
    """With no config and no daemon, the command is its own gateway for as long as it runs."""
    waiting = False
    while not ((url := announced_url(config.gateway.state_dir)) and _listening(url)):
        try:
            return await stack.enter_async_context(_own_gateway(config))
        except FolderBusy:
            if not waiting:
                note("waiting for another ldp-gateway command; `ldp-gateway serve` lets them run together")
            waiting = True
            await asyncio.sleep(0.1)
    return url


def _listening(url: str) -> bool:
    with suppress(OSError, ValueError):
        if url.startswith("unix:"):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(url.removeprefix("unix:"))
        else:
            socket.create_connection((urlsplit(url).hostname, urlsplit(url).port or 80), timeout=1).close()
        return True
    return False


@asynccontextmanager
async def _own_gateway(config: "Config") -> AsyncIterator[str]:
    from gateway import app, logs

    logs.configure("error")
    with tempfile.TemporaryDirectory(prefix="ldp-") as folder:
        private = replace(config.gateway, listen=(Address(f"unix:{folder}/socket"),))
        async with app.running(replace(config, gateway=private)) as node:
            runs = node.gateway.runs
            is_own_gateway.set(True)
            try:
                yield node.urls[0]
            finally:
                if len(runs):
                    note(f"waiting for {len(runs)} unfinished tasks, as no daemon would run them; Ctrl-C interrupts")
                    await runs.wait(runs.all(), None)
