"""The text is what the agent said: once, whole, and with its messages apart."""

import json

from hypothesis import given
from hypothesis import strategies as st

from gateway.links.acp.text import TextStream
from protocol import jsontext
from protocol.acp import chunks, jsonrpc

RETRY = "update('agent_thought_chunk', content={'type': 'text', 'text': 'again'}, _meta={'retry': True})"
DONE = "update('tool_call', toolCallId='t', status='completed')"


@given(st.text(st.sampled_from("a\n語😀𝄞\ufffd"), min_size=1), st.lists(st.integers(1, 4), min_size=1))
def test_any_cut_of_any_script_adds_up(text, sizes):
    units, stream, said = text.encode("utf-16-le"), TextStream(), ""
    while units:
        sizes.append(size := sizes.pop(0))
        piece, units = units[: 2 * size].decode("utf-16-le", "surrogatepass"), units[2 * size :]
        line = json.dumps({"params": {"update": {"content": {"text": piece}}}}).encode()
        said += stream.add(jsontext.loads(line)["params"]["update"]["content"]["text"], None, line)
    assert said == text


@given(st.lists(st.text(st.sampled_from('a"\\\n語😀'), max_size=5), min_size=2), st.booleans())
def test_a_run_of_chunks_says_what_its_lines_do(texts, escaped):
    def line(text, **more):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **more}
        return json.dumps({"method": "session/update", "params": {"update": update}}, ensure_ascii=escaped).encode()

    read = jsonrpc.Peer(1000).read
    run = chunks.run_after(read(line(texts[0])))
    assert all(run.add(line(text)) for text in texts[1:])
    assert not any(
        map(
            run.add, [line("a", messageId="m"), line("@").replace(b"@", b'a", "b": "c'), line("@").replace(b"@", b"\\")]
        )
    )
    assert read(run.take()[0]).params["update"]["content"]["text"] == "".join(texts[1:])
    assert chunks.run_after(read(line("a", _meta={"usage": {}}))) is None


async def test_messages_are_kept_apart_and_other_content_is_delivered(host):
    def content(**fields):
        return f"update('agent_message_chunk', content={fields})"

    for script, text in [
        (f"say('I will look.', messageId='a'); {DONE}; say('## Result', messageId='b')", "I will look.\n\n## Result"),
        ("say('a\\n', messageId='a'); say('\\nb', messageId='b'); say('c', messageId='b')", "a\n\nbc"),
        ("say('\\ud83d'); say('\\ude00!')", "😀!"),
        (content(type="resource", resource={"uri": "file:///a", "text": "inside"}), "inside"),
        (content(type="resource_link", uri="file:///a", name="a"), "file:///a"),
    ]:
        task = await host.run(script)
        assert (task["output"]["text"], task["warnings"]) == (text, [])
    task = await host.run(content(type="image", mimeType="image/png", data="aGk="))
    assert task["output"]["attachments"] == [
        {"name": "attachment-1.png", "media_type": "image/png", "size": 2, "data": "aGk="}
    ]
    task = await host.run(f"say('a'); {content(type='hologram')}; update('agent_message_chunk', content=7); update([])")
    assert (task["state"], "hologram" in task["warnings"][0]) == ("completed", True)


async def test_a_marked_retry_gives_the_answer_once_at_every_hop(launch, agent):
    back = await launch(agent.settings(agent="gemini"), callers={"peer": {"id": "*", "secret": "s"}})
    front = await launch({"url": back.url, "secret": "s"})
    task = await front.run(f"say('Look.'); {DONE}; say('The answer '); {RETRY}; say('The answer is 42.')")
    assert (task["output"]["text"], task["warnings"]) == ("Look.\n\nThe answer is 42.", [])
    [void] = await front.events(task["session"], "text_retracted")
    assert void["data"]["text"] == "\n\nThe answer "


async def test_repeated_output_costs_what_its_last_form_does_and_a_flood_takes_few_events(launch, agent):
    gateway = await launch(agent.settings(), limits={"output_bytes": 5_000_000})
    script = """
update('tool_call', toolCallId='t', status='in_progress')
for n in range(1, 501):
    update('tool_call_update', toolCallId='t', status='in_progress', title='make', rawOutput='x' * 300 * n)
update('tool_call_update', toolCallId='t', status='completed')
for n in range(20_000): say('y')
"""
    task = await gateway.run(script)
    assert task["output"]["text"] == "y" * 20_000
    events = await gateway.events(task["session"])
    assert (len(json.dumps(events)) < 4 * 150_000, len(events) < 2000) == (True, True)
    answer = (await gateway.get(f"/v1/sessions/{task['session']}/messages"))["items"][1]
    assert (answer["tool_calls"][0]["output"], answer["text"]) == ("x" * 150_000, "y" * 20_000)


async def test_a_command_goes_alone_and_may_say_nothing(launch, agent):
    announce = "update('available_commands_update', availableCommands=[{'name': 'compact'}])"
    env = {"ON_SET_MODE": announce, "ON_PROMPT": "prompt.startswith('/compact') or say(context)"}
    gateway = await launch(agent.settings(env, mode="careful"))
    session = (await gateway.post("/v1/sessions", {"instructions": "Be brief."}))["id"]
    assert (await gateway.run("/compact now", session=session))["state"] == "completed"
    assert agent.got("session/prompt")[0]["params"]["prompt"] == [{"type": "text", "text": "/compact now"}]
    task = await gateway.run("/tmp is full", session=session)
    assert ("Be brief." in task["output"]["text"], task["warnings"]) == (True, [])


async def test_the_instructions_of_a_refused_prompt_come_again_without_it(host):
    session = (await host.post("/v1/sessions", {"instructions": "Be brief."}))["id"]
    assert (await host.run("end('refusal')", session=session))["error"]["code"] == "AGENT_REFUSED"
    told = (await host.run("say(context)", session=session))["output"]["text"]
    assert ("Be brief." in told, "refusal" in told) == (True, False)


async def test_whatever_is_stored_of_a_call_counts_against_the_limit(launch, agent):
    gateway = await launch(agent.settings(), limits={"output_bytes": 1_000_000})
    script = "for n in range(100): update('tool_call_update', toolCallId='t', rawOutput='x' * 50_000, {}=str(n) * {})"
    renamed = await gateway.run(script.format("title", 1))
    assert (renamed["state"], len(json.dumps(await gateway.events(renamed["session"]))) < 200_000) == (
        "completed",
        True,
    )
    assert (await gateway.run(script.format("rawInput", 50_000)))["error"]["code"] == "TOO_LARGE"
