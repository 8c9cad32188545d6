"""Ids by their first characters."""

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.terminal import BAD_USAGE, fail, one_line

if TYPE_CHECKING:
    from gateway.client import Client

_WHOLE_CHARS = 36  # of an id that the gateway has made
_LISTED = 6


class IdOf(Enum):
    """Marks a command's parameter as one that takes a unique prefix."""

    TASK = "task"
    SESSION = "session"
    QUESTION = "question"


TaskArgument = Annotated[str, IdOf.TASK, typer.Argument(help="The task's id, or its start.")]
SessionArgument = Annotated[str, IdOf.SESSION, typer.Argument(help="The session's id, or its start.")]
QuestionArgument = Annotated[str, IdOf.QUESTION, typer.Argument(help="The question's id, or its start.")]
SessionFilter = Annotated[str | None, IdOf.SESSION, typer.Option(help="Only this session's.")]


async def whole_id(client: "Client", kind: IdOf, given: str, owner: str | None) -> str:
    """An exact match comes first. With no match it stays as it is, for the gateway to refuse."""
    from gateway.client import Refused

    if not given or len(given) == _WHOLE_CHARS:
        return given
    try:
        await (client.task(given, caller=owner) if kind is IdOf.TASK else getattr(client, kind.value)(given))
    except Refused as refusal:
        if refusal.status != 404:
            raise
    else:
        return given
    if kind is IdOf.TASK:  # whose ids are unique only for one caller
        owner = owner or (await client.whoami()).name
    page = await getattr(client, f"{kind.value}s")(prefix=given, caller=owner, limit=_LISTED)
    return unique(given, [one.id for one in page.items], kind.value)


def unique(given: str, ids: list[str], noun: str) -> str:
    found = [given] if given in ids else [id for id in ids if id.startswith(given)]
    if len(found) > 1:
        fail(
            f"more than one {noun} starts with {given!r}; give more of it: {one_line(', '.join(found), 400)}", BAD_USAGE
        )
    return found[0] if found else given
