"""A caller on the Python A2A SDK, 1.x or 0.3. It prints what it saw. See a2a_peers.py."""

import asyncio
import json
import sys
from importlib.metadata import version
from uuid import uuid4

import httpx
from a2a import client as sdk
from a2a import types

URL, BINDING, PUSH_URL = sys.argv[1:]
HANG = "say('begun'); cancelled.wait()"


class New:
    def __init__(self, http):
        self.http = http

    async def connect(self, **how):
        config = sdk.ClientConfig(httpx_client=self.http, supported_protocol_bindings=[BINDING], **how)
        return await sdk.create_client(URL, config)

    async def send(self, client, text, task=None):
        message = types.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[types.Part(text=text)], task_id=task)
        seen = [one async for one in client.send_message(types.SendMessageRequest(message=message))]
        return seen[0].task.id

    async def get(self, client, id):
        task = await client.get_task(types.GetTaskRequest(id=id))
        text = "".join(part.text for one in task.artifacts for part in one.parts)
        return [types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(), text]

    async def push(self, client, id):
        made = await client.create_task_push_notification_config(
            types.TaskPushNotificationConfig(task_id=id, url=PUSH_URL, token="t")
        )
        asked = types.GetTaskPushNotificationConfigRequest(task_id=id, id=made.id)
        listed = await client.list_task_push_notification_configs(
            types.ListTaskPushNotificationConfigsRequest(task_id=id)
        )
        assert list(listed.configs) == [made]
        await client.delete_task_push_notification_config(
            types.DeleteTaskPushNotificationConfigRequest(task_id=id, id="x")
        )
        assert (await client.list_tasks(types.ListTasksRequest(page_size=1))).tasks[0].id == id
        return (await client.get_task_push_notification_config(asked)).url

    def subscribe(self, client, id):
        return client.subscribe(types.SubscribeToTaskRequest(id=id))

    def cancel(self, client, id):
        return client.cancel_task(types.CancelTaskRequest(id=id))

    def card(self, client):
        return client.get_extended_agent_card(types.GetExtendedAgentCardRequest())


class Old(New):
    async def connect(self, **how):
        card = await sdk.A2ACardResolver(self.http, URL).get_agent_card()
        return sdk.ClientFactory(sdk.ClientConfig(httpx_client=self.http, **how)).create(card)

    async def send(self, client, text, task=None):
        message = types.Message(message_id=str(uuid4()), role="user", parts=[types.TextPart(text=text)], task_id=task)
        return [one async for one in client.send_message(message)][-1][0].id

    async def get(self, client, id):
        task = await client.get_task(types.TaskQueryParams(id=id))
        return [task.status.state.name, "".join(part.root.text for one in task.artifacts for part in one.parts)]

    async def push(self, client, id):
        config = types.PushNotificationConfig(url=PUSH_URL, token="t")
        await client.set_task_callback(types.TaskPushNotificationConfig(task_id=id, push_notification_config=config))
        found = await client.get_task_callback(types.GetTaskPushNotificationConfigParams(id=id))
        return found.push_notification_config.url

    def subscribe(self, client, id):
        return client.resubscribe(types.TaskIdParams(id=id))

    def cancel(self, client, id):
        return client.cancel_task(types.TaskIdParams(id=id))

    def card(self, client):
        return client.get_card()


async def main():
    async with httpx.AsyncClient(headers={"Authorization": "Bearer alice-token"}, trust_env=False, timeout=60) as http:
        kit, seen = (Old if version("a2a-sdk").startswith("0.") else New)(http), {}
        streams, waits = await kit.connect(), await kit.connect(streaming=False)
        for name, client in (("streamed", streams), ("waited", waits)):
            id = await kit.send(client, "say('so '); ask()")
            seen[name] = [await kit.get(client, id), await kit.get(client, await kit.send(client, "yes", id))]
        id = await kit.send(await kit.connect(streaming=False, polling=True), HANG)
        while (await kit.get(waits, id))[1] != "begun":
            await asyncio.sleep(0.02)
        seen["push"] = await kit.push(waits, id)
        updates = kit.subscribe(streams, id)
        await anext(updates)
        await kit.cancel(waits, id)
        seen["cancelled"] = [len([one async for one in updates]) > 0, *await kit.get(waits, id)]
        seen["skills"] = [one.id for one in (await kit.card(waits)).skills]
        try:
            await kit.get(waits, "unreal")
        except Exception as error:
            seen["missing"] = f"{type(error).__name__} {error}"
        print(json.dumps(seen))


asyncio.run(main())
