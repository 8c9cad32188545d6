"""Credentials for the agents' tools. Each names one conversation and its tools, and works only during its tasks."""

import hmac
import os
import tempfile
from pathlib import Path
from typing import Any

from msgspec import Struct

from gateway.core.access import signed_tokens
from gateway.processes.sandbox.confine import PYTHON
from protocol.acp.messages import TOOL_SERVER

_BRIDGE = str(Path(__file__).parents[2] / "doors/agent_tools/bridge.py")


class Grant(Struct, frozen=True):
    delegate: str
    scope: str
    tools: tuple[str, ...]


class ToolGrants:
    def __init__(self, key: str, state_dir: Path) -> None:
        """The key and the socket are the same after a restart, for the agents whose turns outlive it."""
        self._key = key.encode()
        name = hmac.new(self._key, os.fsencode(state_dir.absolute()), "sha256").hexdigest()[:16]
        # Not in the state folder, which agents may be kept out of, and short enough for a socket's name.
        self.socket = Path(tempfile.gettempdir(), f"ldp-gateway-{name}.sock")

    def server_for(self, grant: Grant) -> dict[str, Any]:
        """An entry for `mcpServers`."""
        return {
            "name": TOOL_SERVER,
            "command": PYTHON,
            "args": ["-I", "-S", _BRIDGE, os.fspath(self.socket)],
            "env": [{"name": "LDP_GATEWAY_GRANT", "value": signed_tokens.seal(grant, self._key)}],
        }

    def read(self, credential: bytes) -> Grant | None:
        return signed_tokens.unseal(credential, Grant, lambda _: self._key)
