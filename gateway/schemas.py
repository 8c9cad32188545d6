"""Judging JSON Schemas, and JSON against them. Either can take for ever, so `main` serves them in a process."""

import json
import resource
import signal
import sys
from contextlib import suppress
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_LISTED_ERRORS, _ERROR_CHARS = 10, 300
_MEMORY_BYTES = 2**30
_LOOP = "its $refs go round in a circle"


def flaw_in(schema: Any) -> str | None:
    try:
        validator = _validator_of(schema)
        validator.check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        _follow_refs(root, Registry().resolver_with_root(root))
        validator.is_valid(None)
    except SchemaError as error:
        return f"it is no JSON Schema, at {error.json_path}: {error.message:.{_ERROR_CHARS}}"
    except Unresolvable as error:
        return f"its $ref {error.ref!r:.200} leads to nothing within it, and nothing is fetched"
    except RecursionError:
        return _LOOP
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        return f"it cannot be used: {error!s:.{_ERROR_CHARS}}"
    return None


def misfits(schema: Any, value: Any) -> str | None:
    """A line for each of the first few."""
    try:
        errors = [best_match([one]) for one in islice(_validator_of(schema).iter_errors(value), _LISTED_ERRORS)]
    except RecursionError:
        return f"the answer is nested too deeply, or the schema is flawed as {_LOOP}"
    return "\n".join(f"{one.json_path:.200}: {_shortened(one.message)}" for one in errors) or None


def main() -> None:
    """Each request is two lines of JSON: its time and its schema, and then a value or nothing."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    while request := sys.stdin.buffer.readline():
        (secs, schema), value = json.loads(request), sys.stdin.buffer.readline().strip()
        signal.setitimer(signal.ITIMER_PROF, secs)  # which ends it even within a regular expression
        try:
            problem = misfits(schema, json.loads(value)) if value else flaw_in(schema)
        except Exception as error:
            problem = f"it could not be judged: {error!r:.{_ERROR_CHARS}}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(problem and problem.encode(errors="replace").decode()), flush=True)


def _validator_of(schema: Any) -> Validator:
    is_named = isinstance(schema, dict) and "$schema" in schema
    if (kind := validator_for(schema, default=None if is_named else Draft202012Validator)) is None:  # type: ignore[arg-type]
        raise ValueError("its $schema names no draft that is known")
    return kind(schema, registry=Registry())  # an empty registry fetches nothing


def _follow_refs(part: Resource[Any], resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef") if isinstance(part.contents, dict) else ():
        if isinstance(ref := part.contents.get(key), str):
            resolver.lookup(ref)
    for inner in part.subresources():
        _follow_refs(inner, resolver.in_subresource(inner))


def _shortened(message: str) -> str:
    """It begins with the value, and ends with what is wrong with that."""
    half = _ERROR_CHARS // 2
    return message if len(message) <= _ERROR_CHARS else f"{message[:half]} ... {message[-half:]}"
