"""Handing over a task in a session that is opened for it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from gateway.client import Client, GatewayError, Refused, Task


async def submit_in_new_session(
    client: Client, task_id: str | None, submit: Callable[[str], Awaitable[Task]], **session: Any
) -> Task:
    """A repeat finds the session that its task has, and a refusal leaves no worktree behind."""
    if task_id:
        try:
            known = await client.task(task_id)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        else:
            return await submit(known.session)
    opened = await client.create_session(**session)
    try:
        return await submit(opened.id)
    except Refused:
        with suppress(GatewayError):
            await client.close_session(opened.id)
        raise
