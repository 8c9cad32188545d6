"""Finding the JSON in an answer."""

import re
from collections import deque
from contextlib import suppress

from msgspec import Raw

from gateway.model.checks import JsonSchema
from protocol import jsontext

_FENCE = re.compile(r"(?m)^ {0,3}```.*\n?")
_OPENING = re.compile(r"(?m)^[\[{]")
_TRIES = 5


def is_agents(output: Raw) -> bool:
    return {"text", "stop_reason"} <= jsontext.fields(output).keys()


def data_in(output: Raw, schema: JsonSchema | None) -> Raw | None:
    """An LDP delegate's output is JSON already, though a string may hold more."""
    text = jsontext.fields(output)["text"] if is_agents(output) else output
    wants_a_string = jsontext.dig(schema, "type") == "string"
    if not jsontext.is_string(text) or (wants_a_string and text is output):
        return output
    found = _json_in(jsontext.readable(text))
    return output if found is None and text is output else found


def _json_in(text: str) -> Raw | None:
    """The whole text, else its last fenced block, else its end from a line that opens an object or an array."""
    fences = deque(_FENCE.finditer(text), maxlen=2)
    places = [
        slice(None),
        *([slice(fences[0].end(), fences[1].start())] if fences and fences[0] is not fences[-1] else []),
    ]
    places += [slice(found.start(), None) for found in deque(_OPENING.finditer(text), maxlen=_TRIES)]
    for place in places:
        with suppress(jsontext.JsonError):
            return jsontext.validated(text[place].strip().removeprefix("\ufeff").encode())
    return None
