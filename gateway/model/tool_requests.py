"""What an agent's tool call would run or touch, wherever in the call each agent puts that."""

import shlex
from typing import Any

from protocol.acp.messages import objects
from protocol.jsontext import dig

_COMMAND_KEYS = ("command", "cmd")
_FOLDER_KEYS = ("cwd", "workdir", "directory", "dir_path")
_PATH_KEYS = ("path", "file_path", "filePath", "filepath", "absolute_path", "notebook_path", "source", "destination")
_COMMENT_KEYS = ("description", "justification", "reason", "timeout", "timeout_ms")
_SHELLS = ("sh", "bash", "zsh")
ON_PATHS = ("read", "edit", "delete", "move")


def command_of(call: dict[str, Any]) -> str | None:
    for key in _COMMAND_KEYS:
        match dig(call, "input", key):
            case str(command):
                return command
            case [str(shell), "-c" | "-lc", str(script)] if shell.removeprefix("/usr").removeprefix("/bin/") in _SHELLS:
                return script
            case [*words] if words and all(isinstance(word, str) for word in words):
                return shlex.join(words)
    return None


def folders_of(call: dict[str, Any]) -> list[str]:
    """Where a command is to run, if it says."""
    return _texts(dig(call, "input", key) for key in _FOLDER_KEYS)


def paths_of(call: dict[str, Any]) -> list[str]:
    changes = dig(call, "input", "changes")
    by_path = changes if isinstance(changes, dict) else {}
    return _texts(
        [
            *(one.get("path") for one in (*objects(call.get("locations")), *objects(call.get("content")))),
            *(dig(call, "input", key) for key in _PATH_KEYS),
            *by_path,
            *(dig(change, "move_path") for change in by_path.values()),
        ]
    )


def essence_of(call: dict[str, Any]) -> object:
    """Without what differs between two requests for the same thing. A change of the same files is the same."""
    kind, given = call.get("kind"), call.get("input")
    if kind in ON_PATHS and (paths := paths_of(call)):
        changes = dig(call, "input", "changes")
        acts = (
            sorted((path, str(dig(one, "type"))) for path, one in changes.items()) if isinstance(changes, dict) else ()
        )
        return kind, paths if kind == "move" else sorted(paths), acts
    if kind == "execute" and command_of(call) and isinstance(given, dict):
        return kind, sorted((key, value) for key, value in given.items() if key not in _COMMENT_KEYS)
    return kind, call.get("title"), given, call.get("content"), call.get("locations")


def _texts(values: Any) -> list[str]:
    return list(dict.fromkeys(value for value in values if isinstance(value, str) and value))
