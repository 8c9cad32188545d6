"""What we assume of ACP's schema, the LDP SDK and aiohttp, held against them."""

from acp import schema
from ldp_protocol.types.messages import LdpEnvelope

from tests.support import samples
from tests.support.delegate import result
from tests.support.waiting import until

SENT_TO_AGENTS = {
    "initialize": schema.InitializeRequest,
    "session/new": schema.NewSessionRequest,
    "session/resume": schema.ResumeSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/set_mode": schema.SetSessionModeRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
}


def assert_valid(model, value):
    """The SDK drops what it does not know or cannot read, so all that we sent must come out again."""
    assert model.model_validate(value).model_dump(by_alias=True, exclude_unset=True, mode="json") == value


async def test_all_that_an_agent_is_sent_fits_the_schema(launch, agent):
    offers = {"OFFERS": "load resume", "ON_RESUME": "fail(-32603)"}
    gateway = await launch(agent.settings(offers, mode="careful", tools=["ask_human"], permissions="allow"))
    first = await gateway.run("ask()")
    await gateway.restart()
    script = f"call('elicitation/create', mode='form', message='m', requestedSchema={samples.FORM}); cancelled.wait()"
    second = await gateway.submit(f"say('a'); {script}", session=first["session"])
    await gateway.answer(await gateway.question(), values={"a": "x", "l": ["x"]})
    await until(lambda: len(agent.got(None)) == 2)
    await gateway.post(f"/v1/tasks/{second['id']}/cancel")
    for method, model in SENT_TO_AGENTS.items():
        assert_valid(model, agent.got(method)[0]["params"])
    permission, form = (reply["result"] for reply in agent.got(None))
    assert_valid(schema.RequestPermissionResponse, permission)
    assert_valid(schema.AcceptElicitationResponse, form)


async def test_a_request_whose_id_is_null_is_answered_and_a_tools_name_is_kept(host):
    call = "update('tool_call', toolCallId='t', title='T', name='grep', status='completed')"
    task = await host.run(f"{call}; send(id=None, method='x/y'); say(str(replies.get(timeout=30)['error']['code']))")
    assert task["output"]["text"] == "-32601"
    assert (await host.events(task["session"], "tool_call"))[0]["data"]["name"] == "grep"


async def test_the_sdk_can_read_all_that_we_send_either_way(relay, delegate):
    alice = await relay.ldp().open()
    for body in samples.REQUESTS:
        body = body | {"task_id": "known", "skill": "work"} if "task_id" in body else body
        reply = await relay.post("/ldp/messages", alice.envelope(body["type"], **body), who=None)
        assert reply.status != 200 or LdpEnvelope.model_validate(reply).signature
    await relay.stop()
    kinds = {LdpEnvelope.model_validate(message).body.type for message in delegate.received}
    assert kinds >= {"HELLO", "SESSION_PROPOSE", "TASK_SUBMIT", "SESSION_CLOSE"}


async def test_a_submit_is_not_sent_again_when_a_reused_connection_drops(relay, delegate):
    """HTTP clients repeat some requests by themselves then."""
    connections = []

    def drop_if_reused(message):
        if (connection := delegate.last_request.transport) in connections:
            connection.close()
        connections.append(connection)
        return result(message)

    delegate.on["TASK_SUBMIT"] = drop_if_reused

    async def dropped():
        return (await relay.run(len(connections)))["error"]

    assert (await until(dropped))["code"] == "INTERRUPTED"
    assert [message["body"]["input"] for message in delegate.got("TASK_SUBMIT")] == list(range(len(connections)))
