"""Random ids."""

import os

_PER_DRAW = 256
_unused: list[str] = []

os.register_at_fork(after_in_child=_unused.clear)


def new_id() -> str:
    """A version 4 UUID. Each task needs three, and a system call for each showed in profiles."""
    try:
        digits = _unused.pop()
    except IndexError:
        drawn = os.urandom(16 * _PER_DRAW).hex()
        digits, *rest = (drawn[at : at + 32] for at in range(0, len(drawn), 32))
        _unused.extend(rest)
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
