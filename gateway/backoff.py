"""How long to wait before trying again."""

_MOST_STEPS = 100  # beyond any cap, and well short of an overflow


def backoff_secs(failures: int, first_secs: float, longest_secs: float, factor: float = 2) -> float:
    """The pause after so many failures in a row, counting from one."""
    return min(first_secs * factor ** min(failures - 1, _MOST_STEPS), longest_secs)
