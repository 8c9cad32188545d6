"""Deciding a request for permission by a delegate's `rules`. It looks at the file system, to follow links."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from gateway.config.schema import Rule
from gateway.links.acp.connection import REDACTED
from gateway.model import hosts, tool_requests
from gateway.model.questions import NETWORK
from protocol.jsontext import dig

# Even in quotes, as the command may hand its arguments to another shell.
_NOT_SIMPLE = re.compile(r"[;&|<>`$\\]")
_NOT_SIMPLE_UNQUOTED = re.compile(r"[(){}!]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_BETWEEN_COMMANDS = re.compile(r"[;&|`(){}\n]")
_GLOB = re.compile(r"[*?\[]")
_MOST_MATCHES = 1000


def first_match(rules: Sequence[Rule], call: dict[str, Any], folder: str | None) -> tuple[int, Rule] | None:
    """With its place in the list, from 1. `folder` is the agent's working folder, if that is known."""
    root = os.path.realpath(folder) if folder else None
    return next(((number, rule) for number, rule in enumerate(rules, 1) if _matches(rule, call, root)), None)


def may_be_blind(rules: Sequence[Rule], call: dict[str, Any]) -> bool:
    """Whether a pattern that denies or asks might have fitted what has been redacted in the call."""
    subjects = (
        tool_requests.command_of(call),
        call.get("title"),
        dig(call, "input", "url"),
        tool_requests.paths_of(call),
    )
    limits = (rule for rule in rules if rule.decision != "allow" and rule.kind in (None, call.get("kind")))
    return REDACTED in str(subjects) and any(rule.match for rule in limits)


def name_of(delegate: str, number: int, rule: Rule) -> str:
    return f"rule {number} of {delegate} ({' '.join(filter(None, (rule.decision, rule.kind, rule.match)))})"


def _matches(rule: Rule, call: dict[str, Any], root: str | None) -> bool:
    if rule.kind not in (None, call.get("kind")):
        return False
    if call.get("kind") == NETWORK:
        return _is_for_host(rule, call)
    if rule.match is None:
        return True
    try:
        if rule.decision == "allow" and not rule.kind and call.get("kind") == "execute":
            names_a_program = not _GLOB.search(rule.match.strip().partition(" ")[0])  # `*.md` is meant for paths
            return names_a_program and _allows(rule.match, call, root)
        return _allows(rule.match, call, root) if rule.decision == "allow" else _touches(rule.match, call, root)
    except (ValueError, OSError):  # such as an open quote, or a NUL in a path
        return rule.decision != "allow"


def _is_for_host(rule: Rule, call: dict[str, Any]) -> bool:
    """To allow, it must name the kind: `*.md` and `*.sh` are meant for files, and would fit hosts."""
    asked, entry = hosts.parse(str(call.get("id")).removeprefix(f"{NETWORK}:")), hosts.parse(rule.match or "*")
    return bool((rule.kind or rule.decision != "allow") and asked and entry and entry.covers(asked))


def _allows(pattern: str, call: dict[str, Any], root: str | None) -> bool:
    """Only if all that it would do is covered."""
    if root is None or not all(_is_inside(folder, root, root) for folder in tool_requests.folders_of(call)):
        return False
    if call.get("kind") == "execute":
        command = tool_requests.command_of(call)
        return command is not None and _allows_command(pattern, command, tool_requests.folders_of(call), root)
    if call.get("kind") == "fetch":
        return isinstance(url := dig(call, "input", "url"), str) and _allows_url(pattern, url)
    globs = [one for key in ("pattern", "glob") if isinstance(one := dig(call, "input", key), str)]
    if any(one.startswith(("/", "~")) or ".." in one for one in globs):
        return False
    paths = tool_requests.paths_of(call) if call.get("kind") in (*tool_requests.ON_PATHS, "search") else []
    return bool(paths) and all(_allows_path(pattern, path, root) for path in paths)


def _allows_url(pattern: str, url: str) -> bool:
    """A `*` in the host must not reach into the path, where anybody can spell the rest."""
    host, wanted = urlsplit(url).netloc, pattern.split("://", 1)[-1].partition("/")[0]
    return fnmatchcase(url, pattern) and not re.search(r"[@\\]", host) and fnmatchcase(host, wanted)


def _allows_command(pattern: str, command: str, folders: list[str], root: str) -> bool:
    if not (command := command.strip(" \t\n")).replace("\t", " ").isprintable():  # a shell splits at no other space
        return False
    if _NOT_SIMPLE.search(command) or _NOT_SIMPLE_UNQUOTED.search(_QUOTED.sub("", command)):
        return False
    if not fnmatchcase(" ".join(command.split()), " ".join(pattern.split())):
        return False
    spelled_out = {word.rstrip("*") for word in pattern.split()}  # by the operator, who may mean a path elsewhere
    places = [os.path.join(root, folder) for folder in folders] or [root]
    words = [word for word in shlex.split(command) if word not in spelled_out]
    return all(_stays_inside(word, place, root) for word in words for place in places)


def _stays_inside(word: str, place: str, root: str) -> bool:
    """Any word may be a path, and so may the value of an option, as in `--out=PATH`, `-oPATH` or `@PATH`."""
    for path in {word, *re.split(r"[\s=,:@]", word), re.sub(r"^-\w", "", word), re.sub(r"^-\w+", "", word)}:
        if not _is_inside(path, place, root) or ".git" in path.lower().split("/"):
            return False
        if _GLOB.search(path):
            found = list(islice(glob.iglob(path, root_dir=place), _MOST_MATCHES))
            may_be_parent = any(part.startswith(".") and fnmatchcase("..", part) for part in path.split("/"))
            if may_be_parent or len(found) == _MOST_MATCHES or not all(_is_inside(one, place, root) for one in found):
                return False
    return True


def _allows_path(pattern: str, path: str, root: str) -> bool:
    if not _is_inside(path, root, root):
        return False
    relative = os.path.relpath(os.path.realpath(os.path.join(root, path)), root)
    return ".git" not in relative.lower().split("/") and _fits(relative, pattern)  # git would run what is written there


def _is_inside(path: str, place: str, root: str) -> bool:
    return not path.startswith("~") and os.path.commonpath([os.path.realpath(os.path.join(place, path)), root]) == root


def _touches(pattern: str, call: dict[str, Any], root: str | None) -> bool:
    """If any part of it is covered."""
    command = tool_requests.command_of(call) or (call.get("title") if call.get("kind") == "execute" else None)
    if command and any(fnmatchcase(part, " ".join(pattern.split())) for part in _commands_in(str(command))):
        return True
    if isinstance(url := dig(call, "input", "url"), str) and fnmatchcase(url, pattern):
        return True
    for path in tool_requests.paths_of(call):
        whole = {os.path.normpath(given := os.path.join(root or "", path)), os.path.realpath(given)}
        if any(_fits(one, pattern) or (root and _fits(os.path.relpath(one, root), pattern)) for one in whole):
            return True
    return False


def _commands_in(line: str) -> set[str]:
    """The line, each command that it chains, and what those could run in turn, as `sudo` and `env` do."""
    found = {" ".join(line.split())}
    for part in _BETWEEN_COMMANDS.split(line[:20_000]):
        words = part.split()
        with suppress(ValueError):
            words = " ".join(shlex.split(part)).split()
        for start in range(min(len(words), 12)):
            found |= {
                " ".join([first, *words[start + 1 :]]) for first in (words[start], os.path.basename(words[start]))
            }
    return found


def _fits(path: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./")
    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", ""))
