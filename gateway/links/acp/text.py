"""Putting an agent's chunks together again: whole characters, separate messages, and a failed try taken back."""

import json
from contextlib import suppress

from protocol.jsontext import dig


class TextStream:
    def __init__(self) -> None:
        self._message_id: object = None
        self._draft: list[str] = []  # since the message began, or the last tool call
        self._ending = ""  # the last two characters that were given out
        self._ending_before_draft = ""
        self._starts_message = False
        self._half = ""  # of a surrogate pair

    def is_new(self, message_id: object) -> bool:
        return message_id is not None and message_id != self._message_id

    def add(self, text: str, message_id: object, line: bytes) -> str:
        """What to append to the text so far. `line` is the message that `text` came in."""
        if self._half or text[0] == "\ufffd" or text[-1] == "\ufffd":
            text = self._mend(text, line)
        if self.is_new(message_id):
            if self._message_id is not None:
                self.end_message()
            self._message_id = message_id
        if not text:
            return text
        if self._starts_message:
            self._starts_message = False
            gap = len(self._ending) - len(self._ending.rstrip("\n")) + len(text) - len(text.lstrip("\n"))
            text = "\n" * (2 - gap if self._ending else 0) + text
        self._draft.append(text)
        self._ending = (self._ending + text[-2:])[-2:]
        return text

    def settle(self) -> None:
        """What has been said so far stands, whatever becomes of the model's next call."""
        self._draft, self._ending_before_draft = [], self._ending

    def end_message(self) -> None:
        self.settle()
        self._starts_message = True

    def retract(self) -> str:
        """Take back the draft, and return it."""
        void, self._draft, self._half = "".join(self._draft), [], ""
        if void:
            self._ending, self._starts_message = self._ending_before_draft, True
        return void

    def _mend(self, text: str, line: bytes) -> str:
        """JavaScript cuts text between the halves of a pair, each of which our parser turns into U+FFFD."""
        with suppress(ValueError):
            exact = dig(json.loads(line), "params", "update", "content", "text")
            text = exact if isinstance(exact, str) else text
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
