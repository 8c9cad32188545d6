"""An A2A agent that answers as a test tells it to."""

import json

from aiohttp import web


def task(state="COMPLETED", *parts, **more):
    artifacts = [{"artifactId": "a", "parts": list(parts)}] if parts else []
    return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts, **more}


class FakeAgent:
    """`on[METHOD]` is given the params. It gives a result, a response, or a list of results to stream."""

    def __init__(self):
        self.on = {"SendMessage": lambda _: {"task": task("COMPLETED", {"text": "done"})}}
        self.card = {"name": "fake", "skills": [{"id": "work"}]}
        self.requests = []

    async def start(self, serve):
        self.url = str((await serve(self._answer)).make_url("/"))
        self.card["supportedInterfaces"] = [{"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
        return self

    def settings(self, **more):
        return {"url": self.url, "protocol": "a2a", **more}

    def got(self, method):
        return [call["params"] for _, body in self.requests if (call := json.loads(body))["method"] == method]

    async def _answer(self, request):
        if request.method == "GET":
            return web.json_response(self.card)
        self.requests.append((dict(request.headers), await request.text()))
        call = await request.json()
        answer = self.on[call["method"]](call["params"])
        if isinstance(answer, list):
            events = "".join(f"data: {json.dumps({'result': one})}\r\n\r\n" for one in answer)
            return web.Response(text=events, content_type="text/event-stream")
        return answer if isinstance(answer, web.Response) else web.json_response({"id": 1, "result": answer})
