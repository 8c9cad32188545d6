"""An agent on the official ACP SDK, which validates all that the gateway sends. It takes [[directives]]."""

import asyncio
import re
from pathlib import Path

import acp
from acp import schema


class Agent:
    def __init__(self):
        self.mode = "reckless"
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        modes = [schema.SessionMode(id=mode, name=mode) for mode in ("reckless", "careful")]
        state = schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)
        return schema.NewSessionResponse(session_id="sdk-session", modes=state)

    async def set_session_mode(self, session_id, mode_id, **_):
        self.mode = mode_id
        return schema.SetSessionModeResponse()

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.cancelled.clear()
        verb, argument = re.search(r"\[\[(\w+) (.*)\]\]", prompt[-1].text).groups()
        if verb == "write" and (self.mode == "reckless" or await self.may_write(session_id)):
            Path(argument).write_text("written")
        for word in re.findall(r"\S+\s*", "tick0" if verb == "slow" else argument):
            content = schema.TextContentBlock(type="text", text=word)
            chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
            await self.client.session_update(session_id=session_id, update=chunk)
        if verb == "slow":
            await self.cancelled.wait()
        usage = schema.Usage(input_tokens=1000, output_tokens=10, total_tokens=1010)
        return schema.PromptResponse(stop_reason="cancelled" if self.cancelled.is_set() else "end_turn", usage=usage)

    async def may_write(self, session_id):
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="write-1", title="Write a file", kind="edit"),
            options=[schema.PermissionOption(option_id=k, name=k, kind=k) for k in ("allow_once", "reject_once")],
        )
        return getattr(answer.outcome, "option_id", None) == "allow_once"


asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
