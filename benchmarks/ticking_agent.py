"""An ACP agent whose prompt is "COUNT PAUSE": it sends that many chunks, each holding the time at which it left."""

import json
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        count, pause = request["params"]["prompt"][-1]["text"].split()
        for _ in range(int(count)):
            if float(pause):
                time.sleep(float(pause))
            chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": f"{time.time()} "}}
            send(method="session/update", params={"sessionId": "s", "update": chunk})
    if "id" in request:
        send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})
