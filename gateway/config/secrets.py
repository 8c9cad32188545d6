"""Secrets: where they are read from, and keeping them out of messages."""

import os
import secrets
from pathlib import Path

from gateway.model.text import decode_saved

SOURCES = 'a string, { env = "NAME" }, { file = "PATH" } or { credential = "NAME" }'


class Secret:
    def __init__(self, value: str) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other.value == self.value

    def __repr__(self) -> str:
        return "Secret(...)"


UNREADABLE = Secret("unreadable")  # stands in where a client reads the config without access to a secret


def read_text(path: Path) -> str:
    """Read a file as any editor saves it."""
    return decode_saved(path.read_bytes())


def resolve(source: object, base: Path, files: set[Path]) -> Secret:
    """Adds any file that it reads to `files`. Raises ValueError with the cause and the fix."""
    match list(source.items()) if isinstance(source, dict) else source:
        case str(value):
            return Secret(value)
        case [("env", str(name))]:
            if name not in os.environ:
                raise ValueError(f"the environment variable {name} is not set; set it for the gateway")
            return Secret(os.environ[name])
        case [("file", str(name))]:
            files.add(path := base / Path(name).expanduser())
            return read_secret(path)
        case [("credential", str(name))]:
            if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
                raise ValueError(f"CREDENTIALS_DIRECTORY is not set; add LoadCredential={name}:PATH to the unit")
            files.update((Path(folder, name), base / "secrets"))  # where `init` has put its source
            return read_secret(Path(folder, name))
    raise ValueError(f"it is not a secret; write {SOURCES}")


def read_secret(path: Path) -> Secret:
    try:
        return Secret(read_text(path).strip())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; create it, readable by the gateway") from None
    except UnicodeError:
        raise ValueError(f"{path} is not text; write the secret as hex or base64") from None


def local_secret_path(state_dir: Path) -> Path:
    return state_dir / "local.secret"


def ensure_local_secret(state_dir: Path) -> Secret:
    path = local_secret_path(state_dir)
    if not path.exists() or not read_secret(path).value:
        path.unlink(missing_ok=True)
        create_file(path, secrets.token_urlsafe(32) + "\n")
    return read_secret(path)


def create_file(path: Path, text: str, mode: int = 0o600) -> None:
    """A new one, whole and on the disk. Raises OSError."""
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        except OSError:
            path.unlink()  # or the next try would keep half a file
            raise
