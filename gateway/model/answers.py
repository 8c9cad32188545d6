"""Finding the JSON in an answer."""

import re
from collections import deque
from contextlib import suppress

from msgspec import Raw

from gateway.model.checks import JsonSchema
from protocol import jsontext

_FENCE = re.compile(r"(?m)^ {0,3}```(.*)\n?")
_OPENING = re.compile(r"(?m)^[\[{]")
_TRIES = 5


def agents_members(output: Raw) -> dict[str, Raw]:
    """Those of an agent's output, and none of any other."""
    return members if "text" in (members := jsontext.fields(output)) and "stop_reason" in members else {}


def data_in(output: Raw, schema: JsonSchema | None) -> Raw | None:
    """An LDP delegate's output is JSON already, though a string may hold more."""
    text = agents_members(output).get("text", output)
    wants_a_string = jsontext.dig(schema, "type") == "string"
    if not jsontext.is_string(text) or (wants_a_string and text is output):
        return output
    found = _json_in(jsontext.readable(text))
    return output if found is None and text is output else found


def _json_in(text: str) -> Raw | None:
    """The whole text, else its end from a line that opens an object or an array, else its last block of JSON.

    A last answer that is flawed must not give way to an earlier draft.
    """
    block, after = None, 0
    for opening, closing in zip(fences := _FENCE.finditer(text), fences, strict=False):
        if opening[1].strip().lower() in ("", "json"):
            block, after = slice(opening.end(), closing.start()), closing.end()
    openings = deque(_OPENING.finditer(text, after), maxlen=_TRIES)
    places = [slice(None), *(slice(found.start(), None) for found in openings)]
    if block and not any(found[0] == "{" for found in openings):
        places.append(block)
    for place in places:
        with suppress(jsontext.JsonError):
            return jsontext.validated(text[place].strip().removeprefix("\ufeff").encode())
    return None
