"""Payload modes: agreeing on one, and what a payload becomes when it has to be text."""

from collections.abc import Collection, Iterable

from msgspec import Raw

from protocol import jsontext

TEXT = "text"
SEMANTIC_FRAME = "semantic_frame"
MODES = (SEMANTIC_FRAME, TEXT)  # those that anybody implements, highest rank first


def negotiate(initiator: Iterable[str], responder: Collection[str] = MODES) -> str:
    return next((mode for mode in initiator if mode in MODES and mode in responder), TEXT)


def fallback_chain(mode: str) -> tuple[str, ...]:
    """The modes to try, in order, after a payload in `mode` has failed."""
    return MODES[MODES.index(mode) + 1 :]


def lower_mode(one: str, other: str) -> str:
    return one if one == other else max(one, other, key=MODES.index)


def convert(payload: Raw, source: str, target: str) -> Raw:
    """A semantic frame that steps down to text is rendered; any other JSON is valid in both modes."""
    if source != target and target == TEXT and _is_frame(jsontext.fields(payload)):
        return jsontext.raw(as_text(payload))
    return payload


def as_text(payload: Raw) -> str:
    """Render any payload for a reader: the instruction or prompt first, then every other field."""
    members = jsontext.fields(payload)
    lead = "instruction" if _is_frame(members) else "prompt"
    if lead not in members:
        return jsontext.readable(payload)
    text = jsontext.readable(members.pop(lead))
    rest = "\n".join(f"{key}: {jsontext.readable(value)}" for key, value in members.items())
    return f"{text}\n\n{rest}" if rest else text


def _is_frame(members: dict[str, Raw]) -> bool:
    return "task_type" in members and "instruction" in members
