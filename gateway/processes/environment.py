"""What a program gets of the gateway's environment, and which of its values must not be shown."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

BASE = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TERM")
_NO_SECRET = re.compile("MODEL|REGION|LOCATION|NO_PROXY|^GIT_(AUTHOR|COMMITTER|CONFIG_KEY)", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s'\"]+@")


def passed(patterns: Iterable[str]) -> dict[str, str]:
    wanted = tuple(patterns)
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, one) for one in wanted)}


def secrets_in(given: Mapping[str, str]) -> list[str]:
    """The values beyond the base set, less those too short to be keys, and paths."""
    values = [value for name, value in given.items() if name not in BASE and not _NO_SECRET.search(name)]
    return [value for value in values if len(value) >= 8 and not value.startswith("/")]


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Also without the login of any URL."""
    for secret in secrets:
        text = text.replace(secret, "[redacted]")
    return _LOGIN_IN_URL.sub("", text)
