"""Where the system and the user's toolchains are, and where those keep their caches. Everything here blocks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

SYSTEM = [
    Path("/", name)
    for name in (
        *("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "sys", "snap", "var/lib/dpkg"),
        *("nix/store", "gnu/store", "run/current-system", "home/linuxbrew", "var/cache/fontconfig"),
    )
]
# In a home. Programs on PATH lead to these by a shim, which cannot be followed.
_MANAGERS = """
    .pyenv .rbenv .nodenv .nvm .asdf .volta .rustup .sdkman .bun .deno .dotnet .ghcup .opam .cargo/bin
    .cargo/config.toml .local/lib .local/share/mise .local/share/uv/python .local/share/fnm .config/mise .tool-versions
    .gitconfig .config/git/config .config/git/ignore .config/git/attributes
"""
# In a home. A sandbox gets its own, as the user's programs would run what it put in theirs.
CACHES = (
    *(".cache", ".npm", ".yarn/berry", ".local/share/pnpm/store", ".bun/install/cache", ".local/state"),
    *(".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle", ".nuget/packages"),
)
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")


def of(environment: Mapping[str, str], programs: Iterable[str]) -> Iterator[Path]:
    """What it takes to run the programs on its PATH, and these files. `environment` has HOME."""
    home = Path(environment["HOME"])
    yield from (home / name for name in _MANAGERS.split())
    folders = {Path(name) for name in environment.get("PATH", "").split(os.pathsep) if name.startswith("/")}
    # A variable may name a file too, such as a certificate.
    files = {Path(name) for name in (*programs, *environment.values()) if name.startswith("/") and os.path.isfile(name)}
    for folder in folders:
        if not (_is_system(folder) or home.is_relative_to(folder)):
            yield from (folder, *_installation_of(folder))
            with suppress(OSError), os.scandir(folder) as entries:
                files |= {Path(entry) for entry in entries if entry.is_symlink() and entry.is_file()}
    yield from files
    for folder in {Path(os.path.realpath(file)).parent for file in files} - folders:
        yield from () if _is_system(folder) else _installation_of(folder)
    yield from (Path(name) for name in environment.get("SSL_CERT_DIR", "").split(os.pathsep) if name)


def _installation_of(folder: Path) -> list[Path]:
    """Of the programs in a folder."""
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    return [folder, *(folder.with_name(name) for name in _BESIDE_BIN)] if folder.name == "bin" else []


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM))
