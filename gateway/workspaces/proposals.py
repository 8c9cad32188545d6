"""Reading `openspec/changes/*/proposal.md`, however it was saved."""

import os
import re
from collections.abc import Iterator, Mapping

import yaml
from msgspec.structs import replace

from gateway.model.codes import Refusal
from gateway.model.text import decode_saved
from gateway.model.workspaces import Proposal, ProposalMetadata
from gateway.workspaces.files import open_inside
from gateway.workspaces.git import Change, shown

_MOST_BYTES, _FRONT_MATTER_BYTES = 2**20, 2**16
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t\xa0]+(.*)")
_ITEM = re.compile(r"(\s*)(?:[-*+]|\d+[.)])\s+(?:\[[ xX]\]\s+)?(.+)")
_ID_IN_ITEM = re.compile(r"[*_]*(?:`([^`]+)`|\[([^\]]+)\]|([^\s:*,]+))")
_SURROGATE = re.compile(r"(?i)\\u(?:0000)?d[89a-f]")  # YAML can spell one, and it is no text
_NOTHING = re.compile(r"(?i)no (dependencies|other|known)\b")
_NO_DEPENDENCY = ("none", "n/a", "null", "~", "")


def find(folder: str) -> list[Proposal]:
    found = []
    for changes in (path for spec in _named(folder, "", "openspec") for path in _named(folder, spec, "changes")):
        for change in _entries(folder, changes):
            if change.lower() != "archive":
                found += [
                    replace(_read(folder, path, shown([change])[0]), path=shown([path])[0])
                    for path in _named(folder, f"{changes}/{change}", "proposal.md")[:1]
                ]
    return found


def with_status(proposal: Proposal, changed: Mapping[str, Change]) -> Proposal:
    """Whether it is the session's own, or was there before."""
    assert proposal.path
    if (own := changed.get(proposal.path)) and not int(own.old_mode):
        return replace(proposal, status="added")
    folder = proposal.path.rpartition("/")[0] + "/"
    return replace(proposal, status="modified" if any(name.startswith(folder) for name in changed) else "unchanged")


def parse(id: str, data: bytes) -> Proposal:
    """A flaw is the proposal's `problem`, and all that can still be read is."""
    problems = []
    try:
        text = decode_saved(data)
    except UnicodeError:
        text = data.decode(errors="replace")
        problems.append("it is not UTF-8 text")
    lines = re.split(r"\r\n?|\n", text.lstrip())
    front: dict[str, object] = {}
    if lines[0].strip() == "---":
        end = next((at for at, line in enumerate(lines) if at and line.rstrip() in ("---", "...")), None)
        try:
            front = _front_matter(None if end is None else "\n".join(lines[1:end]))
        except ValueError as error:
            problems.append(str(error))
        lines = lines[(end or 0) + 1 :]
    body = list(_prose(lines))
    title = next((text for level, text in body if level == 1), "")
    title = re.sub(r"(?i)^change\s*:\s*", "", title)
    priority, dependencies = front.get("priority"), front.get("dependencies")
    if not isinstance(priority, str | None):
        priority = None
        problems.append("`priority` must be one word")
    if isinstance(dependencies, str):
        dependencies = dependencies.split(",") if dependencies else None
    if dependencies is not None and not (
        isinstance(dependencies, list) and all(isinstance(d, str) for d in dependencies)
    ):
        dependencies = None
        problems.append("`dependencies` must be a list of ids")
    ids = [name.strip() for name in (_listed_dependencies(body) if dependencies is None else dependencies)]
    needs = list(dict.fromkeys(name for name in ids if name.lower().rstrip(".") not in _NO_DEPENDENCY))
    metadata = ProposalMetadata((priority or "").strip().lower() or None, needs)
    return Proposal(id, title or id, metadata, "; ".join(problems) or None)


def _entries(folder: str, path: str) -> list[str]:
    try:
        return [] if os.path.islink(parent := os.path.join(folder, path)) else sorted(os.listdir(parent))
    except OSError:
        return []


def _named(folder: str, path: str, name: str) -> list[str]:
    return [os.path.join(path, entry) for entry in reversed(_entries(folder, path)) if entry.lower() == name]


def _read(folder: str, path: str, id: str) -> Proposal:
    try:
        with open_inside(folder, path) as file:
            data = file.read(_MOST_BYTES + 1)
    except (Refusal, OSError):
        return Proposal(id, id, problem="proposal.md is not a regular file that can be read")
    return parse(id, data) if len(data) <= _MOST_BYTES else Proposal(id, id, problem="it is larger than 1 MiB")


def _front_matter(text: str | None) -> dict[str, object]:
    if text is None or len(text) > _FRONT_MATTER_BYTES:
        raise ValueError("its front matter has no closing `---`, or is too long")
    try:
        members = yaml.load(text, yaml.BaseLoader)  # which makes only strings, so an id such as 007 stays as written
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"its front matter is not valid YAML{f' (line {mark.line + 2})' if mark else ''}") from None
    if not isinstance(members, dict | None) or _SURROGATE.search(text):
        raise ValueError("its front matter is not a mapping of text")
    return {str(key).strip().lower(): value for key, value in (members or {}).items()}


def _prose(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line outside code blocks, with its heading level or 0."""
    fence = None
    for line in lines:
        if (mark := line.strip()[:3]) in ("```", "~~~") and fence in (None, mark):
            fence = None if fence else mark
        elif not fence:
            heading = _HEADING.fullmatch(line)
            yield (len(heading[1]), _unclosed(heading[2].strip())) if heading else (0, line)


def _unclosed(heading: str) -> str:
    bare = heading.rstrip("#")
    return bare.strip() if bare.endswith(" ") else heading


def _listed_dependencies(body: list[tuple[int, str]]) -> Iterator[str]:
    inside, depth = False, None
    for level, text in body:
        if 0 < level <= 2:
            inside = level == 2 and text.lower().rstrip(": ") == "dependencies"
        elif inside and (item := _ITEM.match(text)):
            depth = len(item[1]) if depth is None else depth
            name = _ID_IN_ITEM.match(item[2])
            quoted = re.search(r"`([^`]+)`", item[2].partition(":")[0])
            if not name or len(item[1]) > depth or _NOTHING.match(item[2]):  # a deeper item is a remark
                continue
            if quoted or not name[3] or _is_an_id(name[3], item[2][name.end() :]):
                yield quoted[1] if quoted else name[1] or name[2] or name[3]


def _is_an_id(word: str, rest: str) -> bool:
    """Or only the first word of a sentence, as in "Node 22 or later"."""
    looks_so = re.fullmatch(r"[0-9]+|[a-z0-9]+([-_][a-z0-9]+)+", word)
    return bool(looks_so or re.match(r"[*_]*\s*($|[:,(\u2013\u2014]|- )", rest))
