"""An ACP agent that runs each prompt as Python, with the helpers below, so that a test can make it misbehave.

Environment: LEDGER (a file of all that it receives), NAME (what it calls itself), OFFERS (any of "load",
"resume", "image", "audio", "embeddedContext", "http", "steering" and "options"),
and ON_<METHOD>, Python that runs before a method is answered.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from uuid import uuid4

writing = threading.Lock()
cancelled = threading.Event()
replies = queue.Queue()
steers = queue.Queue()
state = {"session": None}
chosen = {"model": "small", "effort": "low", "fast": False, "mode": "free"}
CHOICES = {"model": ["small", "large"], "effort": ["low", "high"], "mode": ["careful", "plan", "free"]}


class Answered(Exception):
    pass


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": state["session"], "update": {"sessionUpdate": kind, **fields}})


def say(text, **fields):
    update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def cost(amount):
    update("usage_update", used=1, size=2, cost={"amount": amount, "currency": "USD"})


def call(method, **params):
    send(id=str(uuid4()), method=method, params={"sessionId": state["session"], **params})
    return replies.get()


def ask(kind="edit", options=("allow_always", "allow_once", "reject_once"), command=None):
    """Ask permission with opaque option ids, and say the kind that was chosen."""
    offered = [{"optionId": f"o{n}", "name": f"Option {n}", "kind": option} for n, option in enumerate(options)]
    tool = {"toolCallId": str(uuid4()), "title": "Write notes.txt", "kind": kind, "rawInput": {"path": "notes.txt"}}
    if command:
        tool |= {"title": command, "kind": "execute", "rawInput": {"command": command}}
    outcome = call("session/request_permission", toolCall=tool, options=offered)["result"]["outcome"]
    say(options[int(outcome["optionId"][1:])] if outcome["outcome"] == "selected" else outcome["outcome"])
    update("tool_call_update", toolCallId=tool["toolCallId"], status="completed")


def tool(name, **arguments):
    """Call one of the gateway's tools. The answer is parsed, and an error is its text."""
    server = state["servers"][0]
    env = {entry["name"]: entry["value"] for entry in server["env"]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    with subprocess.Popen([server["command"], *server["args"]], env=env, stdin=-1, stdout=-1, text=True) as bridge:
        print(json.dumps(request), file=bridge.stdin, flush=True)
        answer = json.loads(bridge.stdout.readline())["result"]
    return answer["content"][0]["text"] if answer["isError"] else json.loads(answer["content"][0]["text"])


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def stubborn_child():
    """An orphan in a session of its own, with an empty environment, that ignores SIGTERM."""
    child = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(100)"
    parent = (
        f"import subprocess as s, sys; p = s.Popen([sys.executable, '-c', {child!r}], "
        "start_new_session=True, env={}, stdout=s.PIPE); p.stdout.readline(); print(p.pid)"
    )
    return int(subprocess.run([sys.executable, "-c", parent], stdout=subprocess.PIPE).stdout)


def ignore_stops():
    state["stubborn"] = True


def handle(request):
    params, method, answered = request.get("params", {}), request["method"], []

    def end(stop_reason="end_turn", **fields):
        answered.append(True)
        send(id=request["id"], result={"stopReason": stop_reason, **fields})

    def fail(code, message="scripted"):
        send(id=request["id"], error={"code": code, "message": message})
        raise Answered

    state["servers"] = params.get("mcpServers", state.get("servers"))
    state["session"] = params.get("sessionId", state["session"])
    if method == "session/set_config_option":
        chosen[params["configId"]] = params["value"]
    elif method == "session/set_mode":
        chosen["mode"] = params["modeId"]
    elif method == "_session/steering" and "ON_STEERING" not in os.environ:
        send(id=request["id"], result={"outcome": "injected"})
        steers.put(params["prompt"][0]["text"])
        return
    blocks = [block["text"] for block in params.get("prompt", []) if "text" in block]
    scope = {**globals(), "end": end, "fail": fail, "sleep": time.sleep, "context": "".join(blocks[:-1])}
    script = os.environ.get("ON_" + method.rpartition("/")[2].upper(), blocks[-1] if blocks else "")
    try:
        exec(script, scope | {"request_id": request["id"], "prompt": "".join(blocks[-1:])})
    except Answered:
        return
    if not answered:
        send(id=request["id"], result=usual_result(method))


def config_options():
    """Only the large model has an effort."""
    selects = [
        {
            "id": id,
            "name": id,
            "type": "select",
            "currentValue": chosen[id],
            "options": [{"value": one} for one in values],
        }
        for id, values in CHOICES.items()
        if id != "effort" or chosen["model"] == "large"
    ]
    return [*selects, {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": chosen["fast"]}]


def usual_result(method):
    offers = os.environ.get("OFFERS", "")
    if method == "initialize":
        can = {"loadSession": "load" in offers, "sessionCapabilities": {"resume": {}} if "resume" in offers else {}}
        can["promptCapabilities"] = {kind: kind in offers for kind in ("image", "audio", "embeddedContext")}
        can["mcpCapabilities"] = {"http": "http" in offers}
        about = {
            "agentInfo": {"name": os.environ.get("NAME", "x")},
            "_meta": {"steering": {"supported": "steering" in offers}},
        }
        return {"protocolVersion": 1, "agentCapabilities": can, **about}
    if method == "session/prompt":
        return {"stopReason": "cancelled" if cancelled.is_set() else "end_turn"}
    model = {"models": {"currentModelId": os.environ.get("MODEL", "scripted-1")}}
    if "options" in offers:
        model = {"configOptions": config_options()}
    return {"sessionId": str(uuid4()), **model} if method == "session/new" else model


def main():
    signal.signal(signal.SIGTERM, lambda *_: state.get("stubborn") or os._exit(0))
    for line in sys.stdin.buffer:
        message = json.loads(line)
        with open(os.environ["LEDGER"], "a") as ledger:
            ledger.write(json.dumps({"pid": os.getpid(), **message}) + "\n")
        if message.get("method") == "session/cancel":
            cancelled.set()
        elif "method" not in message:
            replies.put(message)
        else:
            if message["method"] == "session/prompt":
                cancelled.clear()
            threading.Thread(target=handle, args=[message], daemon=True).start()
    time.sleep(100 if state.get("stubborn") else 0)
    os._exit(0)


main()
