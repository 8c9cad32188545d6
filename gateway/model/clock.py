from datetime import UTC, datetime
from functools import partial

now = partial(datetime.now, UTC)


def midnight() -> datetime:
    """The start of today, in UTC."""
    return now().replace(hour=0, minute=0, second=0, microsecond=0)
