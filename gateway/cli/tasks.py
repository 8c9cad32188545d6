"""`ldp-gateway tasks`."""

from typing import Annotated

import typer

from gateway.cli.options import ConfigPath, Cursor, Json, Limit, Owner, Target, Token, Url
from gateway.cli.terminal import local_time, note, print_json, print_table

app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


@app.callback()
def tasks(
    context: typer.Context,
    state: Annotated[str | None, typer.Option(help="queued, running, completed, failed or cancelled.")] = None,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    caller: Owner = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    url: Url = None,
    token: Token = None,
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """List tasks, newest first, or show or cancel one."""
    context.obj = target = Target(url, token, config, json)
    if context.invoked_subcommand:
        return
    from gateway.cli.connect import with_client

    page = with_client(
        target, lambda client: client.tasks(state=state, session=session, caller=caller, limit=limit, cursor=cursor)
    )
    if json:
        print_json(page)
        return
    print_table(
        ("ID", "STATE", "ERROR", "SKILL", "DELEGATE", "CALLER", "CREATED"),
        [
            (t.id, t.state, t.error and t.error.code, t.skill, t.delegate, t.caller, local_time(t.created_at))
            for t in page.items
        ],
        "no tasks",
    )
    if page.next:
        note(f"more: --cursor {page.next}")


@app.command()
def show(
    context: typer.Context,
    id: str,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end.")] = False,
    caller: Owner = None,
    url: Url = None,
    token: Token = None,
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """Print a task's state and result."""
    from gateway.cli.connect import with_client
    from gateway.cli.outcome import show_outcome

    target = Target(url, token, config, json).under(context)
    task = with_client(target, lambda client: (client.result if wait else client.task)(id, caller=caller))
    if not target.json:
        note(f"{task.state}, on {task.delegate}, in session {task.session}")
    show_outcome(task, target.json)


@app.command()
def cancel(
    context: typer.Context,
    id: str,
    caller: Owner = None,
    url: Url = None,
    token: Token = None,
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """Cancel a task."""
    from gateway.cli.connect import with_client
    from gateway.cli.terminal import safe

    target = Target(url, token, config, json).under(context)
    task = with_client(target, lambda client: client.cancel(id, caller=caller))
    if target.json:
        print_json(task)
    else:
        print(safe(task.error.message if task.error and task.state == "cancelled" else f"it had already {task.state}"))
