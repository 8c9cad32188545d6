"""Showing a question, and taking its answer at the keyboard."""

import difflib
import re
import signal
from contextlib import suppress
from typing import Any

from gateway.cli.connect import is_own_gateway
from gateway.cli.keyboard import Interrupted, Keyboard
from gateway.cli.terminal import note, one_line
from gateway.client import Client, GatewayError, Question, Refused
from gateway.model import forms
from gateway.model.codes import Code
from gateway.model.questions import NETWORK, REACH_IN_WORDS, Reach
from protocol import jsontext
from protocol.acp.messages import objects

_PROMPT = "allow? [y/n/number] (s: yes for this session; n: REASON) "
_DENIAL = re.compile(r"(?:n|no|deny) ?: *(.+)", re.IGNORECASE)


def describe(question: Question) -> str:
    """All that the agent wants to run or change: an approval must not rest on a part of it."""
    lines, call = [f"{question.delegate} asks: {question.text}"], question.tool_call or {}
    schema = question.schema or {}
    for part in objects(call.get("content")):
        if part.get("type") == "diff":
            old, new, path = (str(part.get(key) or "") for key in ("oldText", "newText", "path"))
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
        elif text := jsontext.dig(part, "content", "text"):
            lines.append(str(text))
    if call.get("input") and call.get("kind") != NETWORK:  # whose text is its host and port
        lines.append(jsontext.readable(jsontext.raw(call["input"])))
    lines += [f"path: {place.get('path')}" for place in objects(call.get("locations"))]
    for number, option in enumerate(question.options, 1):
        lines.append(f"{number}. {option.name} ({option.id}){how_far(option.reach)}")
    lines += [f"- {_label(name, rule, schema)}" for name, rule in forms.fields_of(schema).items()]
    return "\n  ".join("\n".join(lines).split("\n"))


def how_far(reach: Reach | None) -> str:
    """Words to put after an option or an answer, if it holds beyond its request."""
    return f", which holds {REACH_IN_WORDS.get(reach, REACH_IN_WORDS['unknown'])}" if reach else ""


async def ask_inline(client: Client, question: Question, keyboard: Keyboard) -> None:
    """Ask until an answer fits, or the question is closed by other means."""
    while True:
        try:
            answer = await (_choose if question.kind == "permission" else _fill_in)(question, keyboard)
            await client.answer(question.id, **answer)
            return None
        except Interrupted:
            return signal.raise_signal(signal.SIGINT)  # the editor took Ctrl-C, which is meant for the turn
        except EOFError:
            return await leave_to_others(client, question)
        except GatewayError as error:
            note(str(error))
            if isinstance(error, Refused) and error.code not in (Code.INVALID_ANSWER, Code.UNAVAILABLE):
                return None


async def leave_to_others(client: Client, question: Question) -> None:
    """No other command can reach one that is its own gateway, so there a question could only wait to expire."""
    if not is_own_gateway.get():
        return note(f"left open; {how_to_answer(question)}")
    note("denied, as nobody can answer; run this on a terminal, or start `ldp-gateway serve` first", dim=False)
    with suppress(Refused):  # it has closed meanwhile
        await client.answer(question.id, "deny")
    return None


def how_to_answer(question: Question) -> str:
    answer = "allow|deny" if question.kind == "permission" else "--text TEXT"
    return f"answer with: ldp-gateway questions answer {question.id} {answer}"


async def _choose(question: Question, keyboard: Keyboard) -> dict[str, Any]:
    choices = {str(number): {"option": option.id} for number, option in enumerate(question.options, 1)}
    choices |= {word: {"decision": "allow"} for word in ("y", "yes", "allow")}
    choices |= {word: {"decision": "deny"} for word in ("n", "no", "deny")}
    choices |= {word: {"decision": "allow", "remember": "session"} for word in ("s", "session") if question.options}
    prompt = "allow? [y/n] " if question.for_operator else _PROMPT
    while (typed := await keyboard.reply(prompt)).lower() not in choices:
        if reason := _DENIAL.fullmatch(typed):
            return {"decision": "deny", "text": reason[1]}
        if not keyboard.is_terminal:  # a piped line that is no answer is the next turn's input
            keyboard.put_back(typed)
            raise EOFError
    return choices[typed.lower()]


async def _fill_in(question: Question, keyboard: Keyboard) -> dict[str, Any]:
    schema = question.schema or {}
    if not (fields := forms.fields_of(schema)):
        return await _choose(question, keyboard)
    values: dict[str, Any] = {}
    for name, rule in fields.items():
        while name not in values:
            if (typed := await keyboard.reply(f"{one_line(name)} (or /deny): ")) == "/deny":
                return {"decision": "deny"}
            value = forms.parse_field(rule, typed) if typed else rule.get("default")
            if value is None and name not in forms.required_of(schema):
                break
            if fault := "is required" if value is None else forms.fault_in(rule, value):
                note(f"{name} {fault}")
            else:
                values[name] = value
    return {"values": values}


def _label(name: str, rule: dict[str, Any], schema: dict[str, Any]) -> str:
    kind = " | ".join(map(str, forms.choices_of(forms.items_of(rule) or rule))) or rule.get("type")
    about = rule.get("description") or rule.get("title")
    terms = [f"{key} {rule[key]}" for key in ("minimum", "maximum", "default") if key in rule]
    terms += [] if name in forms.required_of(schema) else ["optional"]
    return f"{name} ({', '.join([str(kind), *terms])})" + (f": {about}" if about else "")
