"""An agent on the Python A2A SDK, 1.x or 0.3. It prints its URL, and then a line for each message. See a2a_peers.py."""

import asyncio
import json
import os
import socket
import sys
from importlib.metadata import version

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater

IS_OLD = version("a2a-sdk").startswith("0.")
if IS_OLD:
    from a2a.server.apps import A2AStarletteApplication
    from a2a.utils import new_task
else:
    from a2a.helpers import new_task_from_user_message as new_task
    from a2a.server import routes
    from starlette.applications import Starlette


def parts(text):
    return [types.Part(root=types.TextPart(text=text)) if IS_OLD else types.Part(text=text)]


class Agent(AgentExecutor):
    async def execute(self, context, queue):
        text = context.get_user_input()
        print(json.dumps({"text": text, "context": context.context_id}), flush=True)
        if text == "raise":
            raise types.InvalidParamsError("Found unfit, half-way")
        if not context.current_task:
            await queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if text == "ask":
            return await task.requires_input(
                task.new_agent_message(parts("Which?")), **{"final": True} if IS_OLD else {}
            )
        if text == "fail":
            return await task.failed(task.new_agent_message(parts("It broke")))
        if text == "reply":
            return await queue.enqueue_event(task.new_agent_message(parts("replied")))
        if not (IS_OLD and context.current_task):  # 0.3 then leaves it asking, and only drops the question's text
            await task.start_work()
        await task.add_artifact(parts("got "), "answer")
        while text.startswith("/") and not os.path.exists(text):
            await asyncio.sleep(0.02)
        await task.add_artifact(parts(text), "answer", append=True, last_chunk=True)
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def app_at(url, agent, how):
    about = {
        "name": "peer",
        "description": "A peer",
        "version": "7",
        "capabilities": types.AgentCapabilities(streaming=how != "polled"),
        "skills": [types.AgentSkill(id="work", name="Work", description="It works", tags=["work"])],
        "default_input_modes": ["text/plain"],
        "default_output_modes": ["text/plain"],
    }
    if IS_OLD:
        handler = DefaultRequestHandler(agent, InMemoryTaskStore())
        return A2AStarletteApplication(types.AgentCard(url=url, **about), handler).build()
    binding = "HTTP+JSON" if how == "rest" else "JSONRPC"
    interface = types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
    card = types.AgentCard(supported_interfaces=[interface], **about)
    handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
    served = routes.create_rest_routes(handler) if how == "rest" else routes.create_jsonrpc_routes(handler, "/")
    return Starlette(routes=[*routes.create_agent_card_routes(card), *served])


def serve(agent, how):
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    server = uvicorn.Server(uvicorn.Config(app_at(url, agent, how), log_level="error"))
    print(url, flush=True)
    server.run([listener])


if __name__ == "__main__":
    serve(Agent(), sys.argv[1])
