"""The user's MCP servers, as an agent is told of them, and the secrets that must not come back from it."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

from gateway.config.schema import McpServer
from protocol.jsontext import dig

_NO_SECRET = re.compile(r".{0,7}|[A-Za-z]{0,15}|[0-9]{0,15}|/.*")  # to blank these would spoil ordinary text


def entries_for(servers: Sequence[McpServer], greeting: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """For `mcpServers`, and the names of those that the agent cannot reach."""
    takes_http = dig(greeting, "agentCapabilities", "mcpCapabilities", "http") is True
    entries: list[dict[str, Any]] = []
    for server in servers:
        pairs = _pairs_of(server)
        if server.command:
            program = shutil.which(server.command[0]) or server.command[0]  # ACP wants an absolute path
            entries.append({"name": server.name, "command": program, "args": server.command[1:], "env": pairs})
        elif server.url and takes_http:
            entries.append({"type": "http", "name": server.name, "url": server.url.value, "headers": pairs})
    return entries, [server.name for server in servers if server.url and not takes_http]


def digest_of(servers: Sequence[McpServer]) -> str:
    """It differs if an agent that has them would have to be told of them again."""
    told = [(one.name, one.command, one.url and one.url.value, _pairs_of(one)) for one in servers]
    return hashlib.sha256(ascii(told).encode()).hexdigest()


def secrets_of(servers: Iterable[McpServer]) -> list[bytes]:
    """As they would stand in a line of JSON, also inside JSON that is quoted there. The longest come first."""
    values = set[str]()
    for server in servers:
        values |= {one.value for one in (*server.env.values(), *server.headers.values())}
        values |= {one.value.rpartition(" ")[2] for one in server.headers.values()}  # after "Bearer"
        if server.url:
            values |= {server.url.value, *re.findall(r"(?<==)[^&]+|(?<=:)[^/@]+(?=@)", server.url.value)}
    forms = {value for value in values if not _NO_SECRET.fullmatch(value)}
    quoted = {json.dumps(one, ensure_ascii=plain)[1:-1] for one in forms for plain in (True, False)}
    return sorted({one.encode() for one in quoted | {json.dumps(one)[1:-1] for one in quoted}}, key=len, reverse=True)


def _pairs_of(server: McpServer) -> list[dict[str, str]]:
    return [{"name": name, "value": secret.value} for name, secret in (server.env or server.headers).items()]
