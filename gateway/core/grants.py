"""Credentials for the agents' tools. Each names one conversation and its tools, and dies with the gateway."""

import base64
import hmac
import os
import secrets
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from protocol.acp.messages import TOOL_SERVER

_BRIDGE = str(Path(__file__).parent.parent / "tool_bridge.py")


class Grant(Struct, frozen=True):
    delegate: str
    scope: str
    tools: tuple[str, ...]


class Grants:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        # Not in the state folder, which agents may be kept out of, and short enough for a socket's name.
        self.socket = Path(tempfile.gettempdir(), f"ldp-gateway-{secrets.token_hex(8)}.sock")

    def server_for(self, grant: Grant) -> dict[str, Any]:
        """An entry for `mcpServers`."""
        claim = base64.urlsafe_b64encode(msgspec.json.encode(grant))
        credential = (claim + b"." + self._sign(claim)).decode()
        return {
            "name": TOOL_SERVER,
            "command": sys.executable,
            "args": ["-I", "-S", _BRIDGE, os.fspath(self.socket)],
            "env": [{"name": "LDP_GATEWAY_GRANT", "value": credential}],
        }

    def read(self, credential: bytes) -> Grant | None:
        claim, _, signature = credential.partition(b".")
        genuine = hmac.compare_digest(signature, self._sign(claim))
        return msgspec.json.decode(base64.urlsafe_b64decode(claim), type=Grant) if genuine else None

    def _sign(self, claim: bytes) -> bytes:
        return hmac.new(self._key, claim, "sha256").hexdigest().encode()
