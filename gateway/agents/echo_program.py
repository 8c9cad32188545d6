"""The bundled `echo` ACP agent: it says back what it was told. It runs as a script, on the standard library alone."""

import json
import sys
from typing import Any
from uuid import uuid4


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    match method:
        case "initialize":
            return {
                "protocolVersion": 1,
                "agentInfo": {"name": "ldp-gateway-echo", "version": "1"},
                "agentCapabilities": {"sessionCapabilities": {"resume": {}}},
            }
        case "session/new":
            return {"sessionId": str(uuid4())}
        case "session/resume":
            return {}
        case "session/prompt":
            update = {"sessionUpdate": "agent_message_chunk", "content": params["prompt"][-1]}
            send(method="session/update", params={"sessionId": params["sessionId"], "update": update})
            return {"stopReason": "end_turn"}
    return None


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request:
            continue
        if (result := answer(request["method"], request.get("params", {}))) is None:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        else:
            send(id=request["id"], result=result)


if __name__ == "__main__":
    main()
