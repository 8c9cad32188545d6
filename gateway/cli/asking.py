"""Showing a question, and taking its answer at the keyboard."""

import difflib
from typing import Any

from gateway.cli.keyboard import Keyboard
from gateway.cli.terminal import note, one_line
from gateway.client import Client, Question, Refused
from gateway.model import forms
from gateway.model.codes import Code
from protocol import jsontext
from protocol.acp.messages import objects


def describe(question: Question) -> str:
    """All that the agent wants to run or change: an approval must not rest on a part of it."""
    lines, call = [f"{question.delegate} asks: {question.text}"], question.tool_call or {}
    for part in objects(call.get("content")):
        if part.get("type") == "diff":
            old, new, path = (str(part.get(key) or "") for key in ("oldText", "newText", "path"))
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
        elif text := jsontext.dig(part, "content", "text"):
            lines.append(str(text))
    if call.get("input"):
        lines.append(jsontext.readable(jsontext.raw(call["input"])))
    lines += [f"path: {place.get('path')}" for place in objects(call.get("locations"))]
    lines += [f"{number}. {option.name} ({option.id})" for number, option in enumerate(question.options, 1)]
    lines += [f"- {_label(name, rule)}" for name, rule in forms.fields_of(question.schema or {}).items()]
    return "\n  ".join("\n".join(lines).split("\n"))


async def ask_inline(client: Client, question: Question, keyboard: Keyboard) -> None:
    """Ask until an answer fits, or the question is closed by other means."""
    keyboard.discard()
    while True:
        try:
            answer = await (_choose if question.kind == "permission" else _fill_in)(question, keyboard)
            await client.answer(question.id, **answer)
            return None
        except EOFError:
            return note(how_to_answer(question))
        except Refused as refusal:
            note(refusal.detail)
            if refusal.code != Code.INVALID_ANSWER:
                return None


def how_to_answer(question: Question) -> str:
    answer = "allow|deny" if question.kind == "permission" else "--text TEXT"
    return f"answer with: ldp-gateway questions answer {question.id} {answer}"


async def _choose(question: Question, keyboard: Keyboard) -> dict[str, Any]:
    choices = {str(number): {"option": option.id} for number, option in enumerate(question.options, 1)}
    choices |= {word: {"decision": "allow"} for word in ("y", "yes", "allow")}
    choices |= {word: {"decision": "deny"} for word in ("n", "no", "deny")}
    while (typed := (await keyboard.line("allow? [y/n/number] ")).lower()) not in choices:
        pass
    return choices[typed]


async def _fill_in(question: Question, keyboard: Keyboard) -> dict[str, Any]:
    if not (fields := forms.fields_of(question.schema or {})):
        return await _choose(question, keyboard)
    values = {}
    for name, rule in fields.items():
        if (typed := await keyboard.line(f"{one_line(name)} (or /deny): ")) == "/deny":
            return {"decision": "deny"}
        if typed:
            values[name] = forms.parse_field(rule, typed)
    return {"values": values}


def _label(name: str, rule: dict[str, Any]) -> str:
    items = rule["items"] if isinstance(rule.get("items"), dict) else rule
    kind = " | ".join(map(str, forms.choices_of(items))) or rule.get("type")
    about = rule.get("description") or rule.get("title")
    return f"{name} ({kind})" + (f": {about}" if about else "")
