import asyncio
import json

import pytest

from tests.support.a2a_peers import SDKS
from tests.support.waiting import until

WAYS = [*((sdk, "JSONRPC") for sdk in SDKS), ("python-1", "HTTP+JSON"), ("js-1", "HTTP+JSON")]


@pytest.mark.parametrize(("sdk", "binding"), WAYS)
async def test_an_sdk_sends_streams_answers_subscribes_and_cancels(peers, launch, agent, listener, sdk, binding):
    gateway = await launch(agent.settings(), gateway={"push_hosts": [f"127.0.0.1:{listener.port}"]})
    command = [*peers.command_of(sdk, "client"), gateway.url, binding, listener.url]
    process = await asyncio.create_subprocess_exec(*command, stdout=-1, env=peers.ENVIRONMENT)
    seen = json.loads((await process.communicate())[0])
    asked_and_answered = [["input_required", "so "], ["completed", "so allow_once"]]
    missing = seen.pop("missing")
    assert "TaskNotFound" in missing or "-32001" in missing
    assert seen == {
        "streamed": asked_and_answered,
        "waited": asked_and_answered,
        "push": listener.url,
        "cancelled": [True, "canceled", "begun"],
        "skills": ["work"],
    }
    [(headers, body)] = await until(lambda: listener.got)
    assert (headers["X-A2A-Notification-Token"], b"canceled" in body.lower()) == ("t", True)
