"""The rules that span keys or tables."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from gateway.config.schema import (
    ANONYMOUS,
    AcpDelegateSettings,
    Caller,
    Config,
    GatewaySettings,
    LdpDelegateSettings,
    McpServer,
    Peer,
    UrlDelegateSettings,
)
from gateway.config.secrets import UNREADABLE
from gateway.config.values import is_url
from protocol.acp.messages import TOOL_SERVER

EITHER_KIND = "give it either `url` (an LDP or A2A delegate), or `command` or `agent` (an ACP agent)"

_NAME = re.compile(r"\w[\w.-]*")


class Mistake(NamedTuple):
    key: str
    text: str  # "the cause; the fix"
    # A key that is wrong in itself counts as absent here. If one of these is, the rule cannot be judged.
    misses: tuple[str, ...] = ()


def mistakes_in(config: Config) -> Iterator[Mistake]:
    yield from gateway_mistakes(config.gateway)
    for section in ("callers", "delegates", "projects", "presets", "mcp_servers", "webhooks"):
        for one in getattr(config, section):
            if not _NAME.fullmatch(one.name):
                yield Mistake(f"{section}.{one.name}", "it is not a name; use letters, digits, '_', '.' and '-'")
    for index, caller in enumerate(config.callers):
        yield from _caller(f"callers.{caller.name}", caller, config.callers[:index])
    for delegate in config.delegates:
        where = f"delegates.{delegate.name}"
        if isinstance(delegate, UrlDelegateSettings):
            yield from _url_delegate(where, delegate)
        elif not (delegate.command or delegate.agent):
            yield Mistake(where, f"it names nothing to reach or run; {EITHER_KIND}", _in(where, "url command agent"))
    for server in config.mcp_servers:
        yield from _mcp_server(f"mcp_servers.{server.name}", server)
    agents = {f"delegates.{one.name}": one for one in config.delegates if isinstance(one, AcpDelegateSettings)}
    for where, agent in agents.items():
        if "mode" in agent.options and agent.options["mode"] not in agent.modes:
            text = "a default mode must be one that callers may choose; list it in `modes`, or set `mode` instead"
            yield Mistake(f"{where}.options.mode", text, _in(where, "modes"))
    named = {where: one.mcp_servers for where, one in agents.items()}
    for where, names in (named | {f"presets.{one.name}": one.mcp_servers for one in config.presets}).items():
        for name in sorted(set(names) - {server.name for server in config.mcp_servers}):
            text = f"there is no such server as {name!r}; add [mcp_servers.{name}], or correct the name"
            yield Mistake(f"{where}.mcp_servers", text, ("mcp_servers", f"mcp_servers.{name}"))
    yield from _verification(config)
    peers = [one for one in (*config.callers, *config.delegates) if isinstance(one, Peer)]
    if not config.gateway.private_key and any(peer.public_key for peer in peers):
        yield Mistake("gateway.private_key", '`signing = "full"` needs it; make one with `ldp-gateway keygen`')
    if not config.gateway.tls_client_ca and any(caller.cert_name for caller in config.callers):
        yield Mistake("gateway.tls_client_ca", "a caller's `cert_name` needs it; set it, or remove that key")
    if config.gateway.database and not config.callers:
        yield Mistake("callers", "nodes cannot share a local.secret; name the callers, the same on every node")


def gateway_mistakes(gateway: GatewaySettings) -> Iterator[Mistake]:
    if (gateway.tls_key or gateway.tls_client_ca) and not gateway.tls_cert:
        yield Mistake("gateway.tls_cert", "the other tls_ keys need it; set it, or remove them")
    if gateway.database and not gateway.node:
        yield Mistake("gateway.node", "it is missing; give each gateway on this database a name of its own")
    if os.path.isfile(gateway.workspace_dir):
        yield Mistake("gateway.workspace_dir", f"{gateway.workspace_dir} is a file; name a folder")
    if gateway.allow_anonymous and (exposed := [address for address in gateway.listen if not address.is_local]):
        yield Mistake("gateway.allow_anonymous", f"{exposed[0]} is not loopback; listen there or on a Unix socket only")


def _verification(config: Config) -> Iterator[Mistake]:
    for project in config.projects:
        if project.require_checks and project.checks == {}:
            yield Mistake(f"projects.{project.name}.checks", "`require_checks` needs one; add one, or remove that key")
    limits, known = config.limits, {one.name for one in config.delegates}
    for skill in config.routing.skills:
        where, names = f"routing.skills.{skill.name}", skill.candidates.delegates if skill.candidates else []
        if skill.verify and skill.verify.repairs > limits.repairs:
            yield Mistake(f"{where}.verify.repairs", "it is more than limits.repairs; lower it, or raise that")
        if len(names) > limits.candidates:
            yield Mistake(f"{where}.candidates", "they are more than limits.candidates; name fewer, or raise that")
        for name in sorted(set(names) - known) if known and not config.gateway.database else ():
            text = f"there is no such delegate as {name!r}; correct the name"
            yield Mistake(f"{where}.candidates.delegates", text, ("delegates", f"delegates.{name}"))


def _peer(where: str, peer: Peer) -> Iterator[Mistake]:
    if (peer.signing == "full") != bool(peer.public_key):
        text = '`signing = "full"` and `public_key` go together; set both, or neither'
        yield Mistake(f"{where}.signing", text, _in(where, "public_key"))
    if peer.signing == "hmac" and not peer.secret:
        yield Mistake(f"{where}.signing", '"hmac" needs a key; set `secret`', _in(where, "secret"))


def _caller(where: str, caller: Caller, earlier: tuple[Caller, ...]) -> Iterator[Mistake]:
    yield from _peer(where, caller)
    if caller.name == ANONYMOUS:
        yield Mistake(where, "this name is kept for unauthenticated callers; choose another")
    if not (caller.token or caller.cert_name or caller.signing_key or caller.public_key):
        if caller.signing not in ("hmac", "full"):  # whose missing key is named above
            text = "it could not prove who it is; give it a `secret`, `token`, `public_key` or `cert_name`"
            yield Mistake(where, text, _in(where, "secret token public_key cert_name"))
    elif not (caller.token or caller.cert_name or caller.id):
        text = 'it is missing; write the "from" of its messages, or "*" for any'
        yield Mistake(f"{where}.id", text, _in(where, "token cert_name"))
    for other in earlier:
        shared = f"callers.{other.name} has it too"
        if caller.id and caller.id == other.id and not (caller.token and other.token):
            tokens = tuple(f"callers.{one.name}.token" for one in (caller, other) if not one.token)
            yield Mistake(f"{where}.id", f"{shared}; change it, or give both a `token`", tokens)
        if caller.cert_name and caller.cert_name == other.cert_name:
            yield Mistake(f"{where}.cert_name", f"{shared}; give each its own")
        if caller.token and caller.token == other.token and caller.token is not UNREADABLE:
            yield Mistake(f"{where}.token", f"{shared}; give each its own")


def _url_delegate(where: str, delegate: UrlDelegateSettings) -> Iterator[Mistake]:
    schemes = ["http", "https"]
    if isinstance(delegate, LdpDelegateSettings):
        yield from _peer(where, delegate)
        schemes.append("ldp")
    elif not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in delegate.headers):
        yield Mistake(f"{where}.headers", "one is no header's name; use letters, digits and '-'")
    parts = urlsplit(delegate.url) if is_url(delegate.url, *schemes) else None
    if not parts or parts.query or parts.fragment or parts.username:
        text = 'it is not a base URL; write one with no login or query, such as "http://127.0.0.1:8091"'
        yield Mistake(f"{where}.url", text)
    elif (delegate.tls_ca or delegate.tls_cert or delegate.tls_key) and parts.scheme != "https":
        yield Mistake(f"{where}.url", "the tls_ keys would do nothing; write an https:// URL, or remove them")


def _mcp_server(where: str, server: McpServer) -> Iterator[Mistake]:
    if server.name.replace("-", "_").replace(".", "_").startswith(TOOL_SERVER):  # whose calls need no permission
        yield Mistake(where, "this name is kept for the gateway's own tools; choose another")
    if bool(server.command) == bool(server.url):
        yield Mistake(where, "it must be run or reached; give it either `command` or `url`", _in(where, "command url"))
    elif server.env and server.url:
        yield Mistake(f"{where}.env", "it is for a `command`; write `headers` instead")
    elif server.headers and server.command:
        yield Mistake(f"{where}.headers", "they are for a `url`; write `env` instead")


def _in(where: str, keys: str) -> tuple[str, ...]:
    return tuple(f"{where}.{key}" for key in keys.split())
