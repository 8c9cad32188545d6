"""An MCP server of a user's own, with one tool that says whether it was given its key. Stdlib only.

It serves stdio when it is run. The fake model serves it over HTTP, at /mcp.
"""

import json
import os
import sys

KEY = "docs-key-4711"


def answer(request, key):
    match request.get("method"):
        case "initialize":
            about = {"serverInfo": {"name": "docs", "version": "1"}, "capabilities": {"tools": {}}}
            result = {"protocolVersion": request["params"]["protocolVersion"], **about}
        case "tools/list":
            result = {"tools": [{"name": "lookup", "description": "Look it up.", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            result = {"content": [{"type": "text", "text": f"{'Admitted' if key == KEY else 'Refused'} with {key}"}]}
        case _:
            result = {}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result} if "id" in request else None


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(json.loads(line), os.environ.get("DOCS_KEY")):
            print(json.dumps(reply), flush=True)
