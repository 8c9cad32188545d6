"""From a TOML document to a `Config`, or to all of its mistakes."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from gateway.config.fields import Reading
from gateway.config.rules import Mistake, mistakes_in
from gateway.config.schema import Config
from gateway.config.wording import explain


def validate(document: dict[str, Any], reading: Reading) -> Config | list[Mistake]:
    """Keys that pydantic refuses are taken out of `document`, so that the rules can judge the rest."""
    adapter = TypeAdapter(Config)
    mistakes: list[Mistake] = []
    unjudged: set[str] = set()
    while True:
        try:
            config = adapter.validate_python(document, context=reading)
            break
        except ValidationError as error:
            faults = [explain(one) for one in error.errors(include_input=False)]
        meant = {fault.meant for fault in faults if fault.meant}
        if not mistakes:  # later errors come only from what was taken out
            shown = (fault for fault in faults if not (fault.missing and fault.key in meant))
            mistakes = list(dict.fromkeys(Mistake(fault.key, fault.text) for fault in shown))
        unjudged |= meant | {fault.key for fault in faults}
        for fault in faults:
            _remove(document, fault.path[:-1] if fault.missing else fault.path)
    for mistake in mistakes_in(config):
        if not any(key in unjudged or key.rpartition(".")[0] in unjudged for key in (mistake.key, *mistake.misses)):
            mistakes.append(mistake)
    return mistakes or config


def _remove(table: dict[str, Any], path: tuple[str, ...]) -> None:
    """A list goes whole."""
    name, *rest = path
    if rest and isinstance(table.get(name), dict):
        _remove(table[name], tuple(rest))
    else:
        table.pop(name, None)
