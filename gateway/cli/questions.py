"""`ldp-gateway questions`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer
from msgspec import Raw

from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.terminal import BAD_USAGE, fail, note, one_line, print_table, safe
from protocol import jsontext


async def questions(
    console: Console,
    state: Annotated[str, typer.Option(help="open, answered, expired, withdrawn or all.")] = "open",
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> None:
    """List the questions that agents are asking, or show or answer one."""
    chosen = None if state == "all" else state
    page = await console.client.questions(state=chosen, session=session, caller=caller, limit=limit, cursor=cursor)
    if not console.printed_json(page):
        now = datetime.now(UTC)
        rows = [
            (
                q.id,
                f"{(q.expires_at - now).total_seconds():.0f} s left" if q.state == "open" else q.state,
                q.kind,
                q.delegate,
                q.text,
            )
            for q in page.items
        ]
        print_table(("ID", "STATE", "KIND", "DELEGATE", "QUESTION"), rows, "no questions", page.next)


async def show(console: Console, id: str) -> None:
    """Print all that a question asks."""
    from gateway.cli.asking import describe, how_far

    question = await console.client.question(id)
    if not console.printed_json(question):
        print(safe(describe(question)))
        by = f" by {question.answered_by}" if question.answered_by else ""
        answer = f": {question.answer.decision}" if question.answer and question.reach else ""
        note(f"{question.state}{by}{answer}{how_far(question.reach)}")


async def answer(
    console: Console,
    id: str,
    decision: Annotated[Literal["allow", "deny"] | None, typer.Argument()] = None,
    option: Annotated[str | None, typer.Option(help="The id of one of its options.")] = None,
    text: Annotated[str | None, typer.Option(help="The value of a form's one field.")] = None,
    values: Annotated[str | None, typer.Option(help="A JSON object with a form's values.")] = None,
) -> None:
    """Answer a question. The first answer wins."""
    from gateway.cli.asking import how_far

    form = None if values is None else jsontext.loose(Raw(values.encode(errors="replace")))
    if sum(part is not None for part in (decision, option, text, values)) != 1:
        fail("give one of allow, deny, --option, --text and --values", BAD_USAGE)
    if values is not None and not isinstance(form, dict):
        fail("--values must be a JSON object", BAD_USAGE)
    question = await console.client.answer(id, decision, option=option, text=text, values=form)
    if not console.printed_json(question) and question.answer:
        print(f"{question.answer.decision}{how_far(question.reach)}: {one_line(question.text)}")


VERBS = (show, answer)
