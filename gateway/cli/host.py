"""For commands that work on the gateway's own host: reading its config as it would, and acting as its user."""

import os
import pwd
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note
from gateway.config.load import BadConfig, find_config, load_config
from gateway.config.schema import Config
from gateway.model.codes import NotYet, SetupError

SECRETS = "secrets"  # the folder beside the config that `init` fills, and the system unit's credentials come from


def read_config(given: Path | None, *, need_secrets: bool = True) -> Config:
    """Outside a unit nothing hands over credentials, so they are read from where the unit gets them."""
    if (path := find_config(given)) and os.path.isdir(folder := path.absolute().parent / SECRETS):
        os.environ.setdefault("CREDENTIALS_DIRECTORY", str(folder))
    return load_config(path, need_secrets=need_secrets)


def read_config_as_gateway(given: Path | None, *, need_secrets: bool = True) -> Config:
    """Root goes on as the state folder's owner, with a copy of the credentials, as under the system unit.

    It would otherwise read what the gateway cannot, run agents with every right, and leave files of its own behind.
    """
    try:
        config = read_config(given, need_secrets=False)
    except BadConfig:
        read_config(given, need_secrets=need_secrets)  # which names the secrets' mistakes too
        raise
    state_dir = config.gateway.state_dir
    if os.geteuid() != 0 or not os.path.exists(state_dir) or state_dir.stat().st_uid == 0:
        return load_config(config.path, need_secrets=need_secrets)
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    credentials = {file.name: file.read_bytes() for file in Path(folder).glob("*") if file.is_file()} if folder else {}
    _become_owner_of(state_dir)
    with tempfile.TemporaryDirectory() as copy:
        for name, value in credentials.items():
            Path(copy, name).write_bytes(value)
        os.environ["CREDENTIALS_DIRECTORY"] = copy
        return load_config(config.path, need_secrets=need_secrets)


def _become_owner_of(state_dir: Path) -> None:
    owner = state_dir.stat()
    name, groups = str(owner.st_uid), [owner.st_gid]
    with suppress(KeyError):
        user = pwd.getpwuid(owner.st_uid)
        name, groups = user.pw_name, os.getgrouplist(user.pw_name, user.pw_gid)
        os.environ.update(HOME=user.pw_dir, USER=name, LOGNAME=name)
    try:
        os.setgroups(groups)
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    except OSError as error:
        raise SetupError(f"cannot act as {name}, who owns {state_dir}: {error.strerror}; run it as that user") from None
    note(f"acting as {name}, who owns {state_dir}")


@contextmanager
def exit_on_setup_error() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        fail(str(error), WORK_FAILED if isinstance(error, NotYet) else BAD_USAGE)
