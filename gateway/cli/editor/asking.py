"""Putting a question to the editor, and its answer to the gateway."""

from typing import Any

from msgspec import Raw

from gateway.cli.editor import updates
from gateway.cli.editor.connection import Editor
from gateway.client import Question
from gateway.model import forms
from gateway.model.questions import REACH_IN_WORDS
from protocol import jsontext
from protocol.jsontext import dig

_KINDS = ("allow_once", "allow_always", "reject_once", "reject_always")
_DENY = "ldp-gateway-deny"


async def ask(editor: Editor, session: str, question: Question) -> dict[str, Any] | None:
    """Arguments for `Client.answer`. None leaves it open, as an editor withdraws its dialogs when it closes."""
    if question.kind == "input":
        form = {
            "sessionId": session,
            "mode": "form",
            "message": question.text,
            "requestedSchema": question.schema or {},
        }
        answer = await editor.ask("elicitation/create", form)
        if answer.get("action") == "accept":
            return {"values": answer["content"] if isinstance(answer.get("content"), dict) else {}}
        return {"decision": "deny"} if answer.get("action") in ("decline", "cancel") else None
    options = [
        {
            "optionId": one.id,
            "name": one.name + (f" ({REACH_IN_WORDS[one.reach]})" if one.reach else ""),
            "kind": one.kind,
        }
        for one in question.options
        if one.kind in _KINDS
    ]
    if question.denial.option is None:
        options.append({"optionId": _DENY, "name": "Deny", "kind": "reject_once"})
    call = updates.tool_call(question.tool_call or {"id": question.id, "title": question.text.partition("\n")[0]})
    if question.tool_call is None:
        call["content"] = updates.as_code(question.text)
    answer = await editor.ask(
        "session/request_permission", {"sessionId": session, "toolCall": call, "options": options}
    )
    if dig(answer, "outcome", "outcome") != "selected":
        return None
    chosen = str(dig(answer, "outcome", "optionId"))
    return {"decision": "deny"} if chosen == _DENY else {"option": chosen}


def in_words(question: Question) -> str:
    """For an editor that shows no forms."""
    schema = question.schema or {}
    fields, how = forms.fields_of(schema), "Your next message answers this"
    if len(needed := forms.needed_of(schema)) > 1:
        how += f", as a JSON object with: {', '.join(needed)}"
    elif not needed:
        how += ", with yes or no"
    elif choices := forms.choices_in_words(fields[needed[0]]):
        how += f", with one of: {choices}"
    return f"\n\n{question.text}\n\n*({how}.)*\n"


def typed(question: Question, text: str) -> dict[str, Any]:
    if not (fields := forms.fields_of(question.schema or {})):
        return {"decision": "allow" if text.strip().lower() in ("y", "yes") else "deny"}
    if len(fields) > 1 and isinstance(values := jsontext.loose(Raw(text.encode())), dict):
        return {"values": values}
    return {"text": text.strip()}
