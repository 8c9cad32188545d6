"""What `send` and `chat` can ask to have checked, and who is to try."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli.terminal import BAD_USAGE, fail
from gateway.model.text import decode_saved
from protocol import jsontext

Verify = Annotated[bool, typer.Option("--verify", help="Run the project's checks after the turn.")]
Checks = Annotated[list[str] | None, typer.Option("--check", metavar="NAME", help="Run only this check.")]
Repairs = Annotated[int, typer.Option(min=0, metavar="N", help="Send a failure back to the agent, up to N times.")]
Schema = Annotated[Path | None, typer.Option(metavar="FILE", help="Print only the answer's JSON, which must fit this.")]
Race = Annotated[str | None, typer.Option(metavar="A,B", help="Have these delegates try at once.")]
Escalate = Annotated[str | None, typer.Option(metavar="A,B", help="Have each try only if those before it fail.")]


def read_verify(verify: bool, checks: list[str] | None, repairs: int, schema: Path | None) -> dict[str, Any] | None:
    if schema is None:
        return {"checks": checks or None, "repairs": repairs} if verify or checks or repairs else None
    return {"checks": checks or (None if verify else []), "repairs": repairs, "schema": _read_schema(schema)}


def read_candidates(race: str | None, escalate: str | None) -> dict[str, Any] | None:
    if race is not None and escalate is not None:
        fail("give --race or --escalate, not both", BAD_USAGE)
    if (given := escalate if race is None else race) is None:
        return None
    return {"delegates": given.replace(",", " ").split(), "run": "in_turn" if race is None else "together"}


def _read_schema(path: Path) -> object:
    try:
        return jsontext.loads(decode_saved(path.read_bytes()).encode())
    except OSError as error:
        fail(f"cannot read the schema {path}: {error.strerror}", BAD_USAGE)
    except (UnicodeError, jsontext.JsonError) as error:
        fail(f"the schema {path} is not JSON: {error}", BAD_USAGE)
