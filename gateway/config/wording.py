"""pydantic's errors in the file's own terms, each with a fix. No value is repeated, as any may be a secret."""

import difflib
from typing import NamedTuple

from pydantic_core import ErrorDetails

from gateway.config.json_schema import Rule, forms, json_schema
from gateway.config.rules import EITHER_KIND

# Keys that people expect of a delegate, where the nearest spelling would mislead.
_ADVICE = {
    "model": 'choose a model with options = { model = "NAME" }',
    "args": "put the arguments in `command`, after the program",
}
_BOUNDS = {"exclusiveMinimum": "above", "minimum": "of at least", "maximum": "up to"}


class Fault(NamedTuple):
    path: tuple[str, ...]
    text: str
    meant: str | None = None  # the key that a misspelt one stands for
    missing: bool = False

    @property
    def key(self) -> str:
        return ".".join(self.path)


class _Location(NamedTuple):
    path: tuple[str, ...]
    rule: Rule  # of the key; empty if it is unknown
    table: Rule  # that the key is in
    kinds: list[Rule]  # that this table could have been


def explain(error: ErrorDetails) -> Fault:
    found, kind = _find(error["loc"]), error["type"]
    if not found.rule:
        return _unknown(found)
    if kind == "missing":
        return Fault(found.path, "it is missing; add it", missing=True)
    if kind == "string_unicode":  # only a variable can be
        return Fault(found.path, "it is not UTF-8 text; write it in UTF-8")
    if kind == "value_error":
        return Fault(found.path, str(error["ctx"]["error"]))
    if kind == "dataclass_type" and found.table.get("additionalProperties"):
        return Fault(found.path, f"each entry is a table; put its keys under [{'.'.join(found.path[:-1])}.NAME]")
    if kind in ("dataclass_type", "dict_type") and len(found.path) == 1:
        header = found.path[0] + ".NAME" * (kind == "dict_type")
        return Fault(found.path, f"it must be a table; write [{header}] and its keys below")
    problem = "it has the wrong type" if kind.endswith("_type") else "this value is not allowed"
    return Fault(found.path, f"{problem}; write {_describe(found.rule)}")


def _find(location: tuple[int | str, ...]) -> _Location:
    """Follow an error's location through the schema, as far as a key. Only a list of tables is gone into."""
    found, parts = _Location((), json_schema(), {}, []), iter(location)
    for part in parts:
        table = (kinds := forms(found.rule) if found.rule else [{}])[0]
        if "oneOf" in found.rule:  # the location names the member that was tried
            table, part = kinds[int(part)], next(parts, 0)
        if isinstance(part, int) and "$ref" in table.get("items", ()):
            found = _Location((*found.path, str(part + 1)), table["items"], table, kinds)
            continue
        if isinstance(part, int) or table.get("type") != "object":
            break
        rule = table["properties"].get(part, {}) if "properties" in table else table["additionalProperties"]
        known = "propertyNames" not in table or part in _keys(table)
        found = _Location((*found.path, part), rule if known else {}, table, kinds)
    return found


def _keys(table: Rule) -> list[str]:
    return list(table.get("properties") or table.get("propertyNames", {}).get("enum", ()))


def _is_for_a_url(key: str, found: _Location) -> bool:
    return any({"url", key} <= set(_keys(kind)) for kind in found.kinds)


def _unknown(found: _Location) -> Fault:
    *table, key = found.path
    own, of_any_kind = _keys(found.table), [one for kind in found.kinds for one in _keys(kind)]
    if key in of_any_kind:
        fix = "change `protocol`" if "url" in own and _is_for_a_url(key, found) else EITHER_KIND
        return Fault(found.path, f"it is a key of the other kind of delegate; remove it, or {fix}")
    if len(table) == 2 and table[0] == "delegates" and (advice := _ADVICE.get(key.lower())):
        return Fault(found.path, f"unknown key; {advice if 'command' in own else 'set that in the delegate itself'}")
    for keys in (own, of_any_kind):
        if close := difflib.get_close_matches(key.lower(), keys, n=1, cutoff=0.65):
            return Fault(found.path, f"unknown key; did you mean `{close[0]}`?", ".".join((*table, close[0])))
    return Fault(found.path, f"unknown key; remove it, or use one of {', '.join(own)}")


def _describe(rule: Rule) -> str:
    return ", or ".join(map(_describe_form, forms(rule)))


def _describe_form(form: Rule) -> str:
    match form:
        case {"enum": choices}:
            return " or ".join(f'"{choice}"' for choice in choices)
        case {"type": "integer" | "number" as kind}:
            bounds = " and ".join(f"{words} {form[name]:.16g}" for name, words in _BOUNDS.items() if name in form)
            return f"a {'whole ' * (kind == 'integer')}number {bounds}, without quotes"
        case {"type": "boolean"}:
            return "true or false, without quotes"
        case {"items": {"enum": _} as item}:
            return f"a list of {_describe(item)}"
        case {"items": {"$ref": _} as item}:
            return f"a list in which each entry is {_describe(item)}"
        case {"items": item}:
            return f'a list of strings{" that are not empty" * ("minLength" in item)}, such as ["a", "b"]'
        case {"type": "object"}:
            return f"a table of {', '.join(_keys(form))}" if _keys(form) else 'a table, such as { NAME = "value" }'
        case {"examples": [example, *_]}:
            return f'a string such as "{example}", in quotes'
        case {"maxLength": most}:
            return f"a string of 1 to {most} characters, in quotes"
        case _:
            return f"a string{' that is not empty' * ('minLength' in form)}, in quotes"
