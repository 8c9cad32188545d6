"""What a task's prompt says: its briefing, its attachments and its text, or else one of the agent's commands."""

import asyncio
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gateway.agents.agent import Agent
from gateway.fairness.threads import parse_aside
from gateway.links.acp import attachments
from gateway.links.acp.setup import Setup
from gateway.links.link import Job, NotSent
from gateway.model.codes import Code, failure
from gateway.model.vocabulary import as_text

_COMMAND = re.compile(r"/([\w:.-]+)(?:\s|$)")


class Content(NamedTuple):
    text: str
    is_command: bool
    attached: list[dict[str, Any]]

    def blocks(self, job: Job, agent: Agent) -> list[dict[str, Any]]:
        if self.is_command:
            if self.attached:
                problem = "an agent may take a command with attachments for plain text"
                job.reporter.warn("COMMAND_WITH_ATTACHMENTS", problem)
            if job.briefing:  # agents differ on which block they take a command from
                job.reporter.warn("CONTEXT_INCOMPLETE", "a command goes alone, so the session's context follows later")
            return [_block(self.text), *self.attached]
        before = [job.briefing] if job.briefing else []
        if agent.swallows_unknown_commands and (job.briefing or self.text).lstrip().startswith("/"):
            before.insert(0, "The task:\n")
        return [*map(_block, before), *self.attached, _block(self.text)]


async def read_content(job: Job, agent: Agent, setup: Setup, folder: Path, text_bytes: int) -> Content:
    """Attachments may be saved in `folder`, and at most `text_bytes` of them are embedded. Raises `NotSent`."""
    given = await job.reporter.input()
    text = await parse_aside(len(given), partial(as_text, given))
    named = _COMMAND.match(text)
    is_command = bool(named and (named[1] in agent.hidden_commands or await setup.offers(named[1])))
    if not job.task.attachments:
        return Content(text, is_command, [])
    files, greeting, session = await job.reporter.files(), setup.announced.greeting, job.task.session_key
    try:
        attached = await asyncio.to_thread(attachments.blocks_for, files, greeting, folder, session, text_bytes)
    except OSError as error:
        problem = f"an attachment could not be saved in the agent's folder: {error.strerror} ({error.filename})"
        raise NotSent(failure(Code.WORKSPACE_FAILED, problem)) from None
    return Content(text, is_command, attached)


def _block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
