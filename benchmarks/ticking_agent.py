"""An ACP agent whose prompt is "COUNT PAUSE": it sends that many chunks, each holding the time at which it left.

With "apart" after those, every other one is a thought, so that the gateway cannot merge them.
"""

import json
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        count, pause, *apart = request["params"]["prompt"][-1]["text"].split()
        for number in range(1, int(count) + 1):
            if float(pause):
                time.sleep(float(pause))
            chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": f"{time.time()} "}}
            if apart and (int(count) - number) % 2:
                chunk["sessionUpdate"] = "agent_thought_chunk"
            send(method="session/update", params={"sessionId": "s", "update": chunk})
    if "id" in request:
        send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})
