"""What a sandbox shows of the file system, and the mounts that make it so. Everything here blocks."""

import os
from collections.abc import Container
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

_ROOT = Path("/")
_MOST_LINKS = 40
_MOST_ENTRIES = 1500  # each is a mount, and bubblewrap takes 9,000 arguments


class Unavailable(Exception):
    """The sandbox cannot be set up. The text has the cause and the fix."""


class _Access(Enum):
    READ = auto()
    WRITE = auto()
    EMPTY = auto()  # a folder with only what is mounted in it
    SCRATCH = auto()  # likewise, but writable, and gone afterwards
    LINK = auto()


class _Mount(NamedTuple):
    access: _Access
    source: Path = _ROOT


class _Way(NamedTuple):
    end: Path
    links: dict[Path, Path]


_EMPTY = _Mount(_Access.EMPTY)


class View:
    """It starts with nothing. `hide` outranks `show`, and `insist` outranks both, each down to the next that speaks."""

    def __init__(self) -> None:
        self._shown: list[tuple[_Way, _Access]] = []
        self._hidden = {Path("/proc"), Path("/dev")}  # it gets its own
        self._ahead: set[Path] = set()
        self._insisted: dict[Path, _Mount] = {Path("/run"): _EMPTY}
        self._links: dict[Path, Path] = {}

    def show(self, path: Path, *, writable: bool = False) -> None:
        if os.path.exists(path):
            self._shown.append((_way_to(path), _Access.WRITE if writable else _Access.READ))

    def hide(self, path: Path, *, ahead: bool = False) -> None:
        """With `ahead`, also if it is made later. That costs a mount for each of its neighbours."""
        self._hidden.add(path := Path(os.path.realpath(path)))
        if ahead:
            self._ahead.add(path)

    def insist(self, path: Path, source: Path | None = None, *, writable: bool = False, resolve: bool = True) -> None:
        """With a `source`, that is what it finds there. Do not `resolve` a path below another such."""
        end = self._note_way(path) if resolve else self._note_way(path.parent) / path.name
        self._insisted[end] = _Mount(_Access.WRITE if writable else _Access.READ, source or end)

    def scratch(self, path: Path) -> None:
        self._insisted[self._note_way(path)] = _Mount(_Access.SCRATCH)

    def hides(self, path: Path) -> bool:
        rules = self._hidden | self._insisted.keys()
        nearest = _nearest(Path(os.path.realpath(path)), rules)
        return nearest in self._hidden and nearest not in self._insisted

    def arguments(self) -> list[str]:
        """For bubblewrap. Raises `Unavailable` or OSError."""
        tree = self._tree()
        words = ["--ro-bind", "/", "/"] if tree.pop(_ROOT).access is _Access.READ else []
        for path, (access, source) in sorted(tree.items()):
            words += {
                _Access.READ: ["--ro-bind-try", str(source)],
                _Access.WRITE: ["--bind", str(source)],
                _Access.LINK: ["--symlink", str(source)],
            }.get(access, ["--tmpfs"])
            words.append(str(path))
        words += ["--proc", "/proc", "--dev", "/dev"]
        empty = [_ROOT, *(path for path, mount in tree.items() if mount is _EMPTY)]
        return words + [word for path in empty for word in ("--remount-ro", str(path))]

    def _note_way(self, path: Path) -> Path:
        self._links |= (way := _way_to(path)).links
        return way.end

    def _rules(self) -> dict[Path, _Mount | None]:
        """None hides."""
        writable = {way.end for way, access in self._shown if access is _Access.WRITE}
        writable |= {path for path, mount in self._insisted.items() if mount == (_Access.WRITE, path)}
        rules: dict[Path, _Mount | None] = {}
        for way, access in self._shown:
            was_its_choice = any(_nearest(link.parent, writable) for link in way.links)
            is_writable_anyway = access is _Access.READ and _nearest(way.end, writable)
            if not (was_its_choice or is_writable_anyway or _nearest(way.end, self._hidden)):
                rules[way.end] = _Mount(access, way.end)
                self._links |= way.links
        return rules | dict.fromkeys(self._hidden) | self._insisted

    def _tree(self) -> dict[Path, _Mount]:
        tree = {_ROOT: _EMPTY}
        for path, mount in sorted(self._rules().items()):
            if path == _ROOT:
                tree[path] = _Mount(_Access.READ) if mount else _EMPTY
            else:
                tree.pop(path, None)
                _add(tree, path, mount, path in self._ahead)
        for link, target in self._links.items():
            is_made_up = _outer(tree, link)[1].access in (_Access.EMPTY, _Access.SCRATCH)
            if is_made_up and not _nearest(link, self._hidden):
                tree.setdefault(link, _Mount(_Access.LINK, target))
        return tree


def _add(tree: dict[Path, _Mount], path: Path, mount: _Mount | None, is_ahead: bool) -> None:
    above, outer = _outer(tree, path)
    found = outer.source / path.relative_to(above)  # what would be there without this
    if outer.access is _Access.READ:
        if mount == (_Access.READ, found):
            return
        if mount is None and found.is_dir():
            mount = _EMPTY
        elif is_ahead or os.path.lexists(found) == (mount is None):  # a file to leave out, or a place to make
            _rebuild(tree, path, found)
    elif outer.access is _Access.WRITE:
        if mount is None:
            if not os.path.lexists(found):
                return
            mount = _EMPTY if found.is_dir() else _Mount(_Access.READ, Path(os.devnull))
        _pin(tree, path, above, outer.source)
    if mount:
        tree[path] = mount


def _rebuild(tree: dict[Path, _Mount], path: Path, found: Path) -> None:
    """Make its folder anew from the other entries. A mount over a file would fall off when that file is replaced."""
    while not found.parent.is_dir():
        path, found = path.parent, found.parent
    with os.scandir(found.parent) as listing:
        entries = [entry for entry in listing if entry.name != found.name]
    if len(entries) > _MOST_ENTRIES:
        fix = 'move some out, or do not show that folder (`home = "hidden"` for a home)'
        raise Unavailable(f"{found.parent} has more than {_MOST_ENTRIES} entries; {fix}")
    tree[path.parent] = _EMPTY
    for entry in entries:
        if entry.is_symlink():
            tree.setdefault(path.with_name(entry.name), _Mount(_Access.LINK, Path(os.readlink(entry))))
        elif entry.is_dir() or entry.is_file():
            tree.setdefault(path.with_name(entry.name), _Mount(_Access.READ, Path(entry)))


def _pin(tree: dict[Path, _Mount], path: Path, above: Path, source: Path) -> None:
    """A mount point cannot be renamed, so neither can the folders that lead to this one."""
    for step in (below := path.relative_to(above), *below.parents[:-1]):
        if (source / step).is_symlink():
            raise Unavailable(f"{source / step} is a link, where a folder is needed; remove it")
    for step in reversed(below.parents[:-1]):
        (source / step).mkdir(exist_ok=True)
        tree[above / step] = _Mount(_Access.WRITE, source / step)


def _outer(tree: dict[Path, _Mount], path: Path) -> tuple[Path, _Mount]:
    return (above := _nearest(path.parent, tree) or _ROOT), tree[above]


def _nearest(path: Path, among: Container[Path]) -> Path | None:
    return next((one for one in (path, *path.parents) if one in among), None)


def _way_to(path: Path) -> _Way:
    """Where it leads, and through which links."""
    end, steps, links = _ROOT, list(reversed(path.absolute().parts)), dict[Path, Path]()
    followed = 0
    while steps:
        end = end.parent if (step := steps.pop()) == ".." else end / step
        if followed < _MOST_LINKS and os.path.islink(end):
            links[end] = target = end.readlink()
            end, followed = end.parent, followed + 1
            steps += reversed(target.parts)
    return _Way(end, links)
