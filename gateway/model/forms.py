"""Checking values against the flat schemas that ACP allows in a form.

A `pattern` is left to the agent: matching one that it wrote could hold up the whole gateway.
"""

from contextlib import suppress
from typing import Any

from gateway.model.codes import Code, Refusal
from protocol import jsontext
from protocol.acp.messages import objects

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}
_BOUNDS: dict[object, tuple[str, str]] = {str: ("minLength", "maxLength"), list: ("minItems", "maxItems")}


def fields_of(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    fields = schema.get("properties")
    return {name: rule for name, rule in fields.items() if isinstance(rule, dict)} if isinstance(fields, dict) else {}


def required_of(schema: dict[str, Any]) -> list[str]:
    required = schema.get("required")
    return [name for name in fields_of(schema) if isinstance(required, list) and name in required]


def needed_of(schema: dict[str, Any]) -> list[str]:
    """The fields that an answer in words is for: those that are required, or else all."""
    return required_of(schema) or list(fields_of(schema))


def items_of(rule: dict[str, Any]) -> dict[str, Any]:
    return rule["items"] if isinstance(rule.get("items"), dict) else {}


def choices_of(rule: dict[str, Any]) -> list[Any]:
    if isinstance(rule.get("enum"), list):
        return list(rule["enum"])
    return [choice["const"] for choice in objects(rule.get("oneOf") or rule.get("anyOf")) if "const" in choice]


def choices_in_words(rule: dict[str, Any]) -> str:
    """Of a field or of its items, each with any title."""
    rule = items_of(rule) or rule
    titles = {str(one.get("const")): one.get("title") for one in objects(rule.get("oneOf") or rule.get("anyOf"))}
    return ", ".join(f"{one} ({titles[one]})" if titles.get(one) else one for one in map(str, choices_of(rule)))


def parse_field(rule: dict[str, Any], text: str) -> Any:
    """Typed text as the field's type, where it can be read so."""
    if rule.get("type") == "array":
        return [parse_field(items_of(rule), item.strip()) for item in text.split(",") if item.strip()]
    if rule.get("type") in ("integer", "number", "boolean"):
        word = text.strip().lower()
        with suppress(jsontext.JsonError):
            return jsontext.loads({"yes": "true", "y": "true", "no": "false", "n": "false"}.get(word, word).encode())
    return text


def from_text(schema: dict[str, Any], text: str) -> dict[str, Any]:
    fields = fields_of(schema)
    if len(needed := needed_of(schema)) != 1:
        raise Refusal(Code.INVALID_ANSWER, f"a text fills one field; send values for: {', '.join(fields):.500}")
    return {needed[0]: parse_field(fields[needed[0]], text)}


def check(schema: dict[str, Any], values: dict[str, Any]) -> None:
    fields = fields_of(schema)
    for name in (*required_of(schema), *values):
        fault = "is required" if name not in values else "is not a field of this form"
        if name not in values or name not in fields or (fault := fault_in(fields[name], values[name]) or ""):
            raise Refusal(Code.INVALID_ANSWER, f"{name!r:.100} {fault:.500}")


def fault_in(rule: dict[str, Any], value: Any) -> str | None:
    if type(value) not in _TYPES.get(str(rule.get("type")), (type(value),)):
        return f"must be of type {rule['type']}"
    if (choices := choices_of(rule)) and value not in choices:
        return f"must be one of {choices}"
    least, most = _BOUNDS.get(type(value), ("minimum", "maximum"))
    measure = len(value) if type(value) in _BOUNDS else value
    with suppress(KeyError, TypeError):  # a bound that is absent or no number binds nothing
        if measure < rule[least]:
            return f"is below its {least} of {rule[least]}"
    with suppress(KeyError, TypeError):
        if measure > rule[most]:
            return f"is above its {most} of {rule[most]}"
    if isinstance(value, list) and (items := items_of(rule)):
        return next((f"has an item that {fault}" for item in value if (fault := fault_in(items, item))), None)
    return None
