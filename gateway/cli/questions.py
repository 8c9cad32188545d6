"""`ldp-gateway questions`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer
from msgspec import Raw

from gateway.cli.command import Console, Cursor, Limit, Owner
from gateway.cli.prefixes import QuestionArgument, SessionFilter
from gateway.cli.terminal import BAD_USAGE, fail, note, one_line, print_table, safe
from protocol import jsontext


async def questions(
    console: Console,
    state: Annotated[str, typer.Option(help="open, answered, expired, withdrawn or all.")] = "open",
    session: SessionFilter = None,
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


async def show(console: Console, id: QuestionArgument) -> None:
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
    id: QuestionArgument,
    decision: Annotated[str | None, typer.Argument(help="allow, deny, or an option's number.")] = None,
    option: Annotated[str | None, typer.Option(help="The id or the number of one of its options.")] = None,
    text: Annotated[
        str | None, typer.Option(help="The value of a form's one field, or the reason for a denial.")
    ] = None,
    values: Annotated[str | None, typer.Option(help="A JSON object with a form's values.")] = None,
    remember: Annotated[bool, typer.Option("--remember", help="Allow the same again in this session.")] = False,
) -> None:
    """Answer a question. The first answer wins."""
    from gateway.cli.asking import how_far

    form = None if values is None else jsontext.loose(Raw(values.encode(errors="replace")))
    if sum(part is not None for part in (decision, option, None if decision == "deny" else text, values)) != 1:
        fail("give one of allow, deny, --option, --text and --values; a reason goes as `deny --text REASON`", BAD_USAGE)
    if values is not None and not isinstance(form, dict):
        fail("--values must be a JSON object", BAD_USAGE)
    if decision and decision not in ("allow", "deny"):
        if not decision.isdecimal():
            fail(f"{decision!r} is no answer; give allow, deny or an option's number", BAD_USAGE)
        option = decision
    if option and option.isdecimal():
        ids = [one.id for one in (await console.client.question(id)).options]
        option = ids[int(option) - 1] if option not in ids and 0 < int(option) <= len(ids) else option
    word: Literal["allow", "deny"] | None = "allow" if decision == "allow" else "deny" if decision == "deny" else None
    lasts: Literal["session"] | None = "session" if remember else None
    question = await console.client.answer(id, word, option=option, text=text, values=form, remember=lasts)
    if not console.printed_json(question) and question.answer:
        remembered = ", and remembered for its session" if question.remembered else ""
        print(f"{question.answer.decision}{how_far(question.reach)}{remembered}: {one_line(question.text)}")


VERBS = (show, answer)
