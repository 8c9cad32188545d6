"""Names on disk and in git. Callers choose their ids, so an id is used only as far as it is harmless."""

import hashlib
import re

_HARMLESS = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def slug(id: str) -> str:
    if _HARMLESS.fullmatch(id):
        return id
    words = "-".join(re.findall(r"[A-Za-z0-9]+", id))[:32].strip("-") or "session"
    return f"{words}-{hashlib.sha256(id.encode()).hexdigest()[:10]}"
