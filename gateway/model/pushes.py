"""Where a caller wants to be told of one task's questions and of its end."""

from msgspec import Struct


class PushTarget(Struct, frozen=True, kw_only=True):
    id: str
    url: str
    token: str | None = None
    scheme: str | None = None
    credentials: str | None = None
    form: str  # in which its door writes a push


def queue_for(host: str) -> str:
    """In the outbox, for an entry of gateway.push_hosts. No webhook has such a name."""
    return f"push to {host}"
