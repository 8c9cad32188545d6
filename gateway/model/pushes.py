"""Where a caller wants to be told of one task's questions and of its end."""

from msgspec import Struct


class PushTarget(Struct, frozen=True, kw_only=True):
    id: str
    url: str
    token: str | None = None
    scheme: str | None = None
    credentials: str | None = None
    form: str  # in which its door writes a push


def queue_for(caller: str) -> str:
    """In the outbox. Each has its own, so that a slow receiver holds up no other's. No webhook has such a name."""
    return f"(pushes)\n{caller}"
