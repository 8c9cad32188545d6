"""Random ids."""

import os
import re

_PER_DRAW = 256
_GROUPS = re.compile("(.{8})(.{4})(.{4})(.{4})(.{12})")
_AS_VERSION = bytes(byte & 0x0F | 0x40 for byte in range(256))
_AS_VARIANT = bytes(byte & 0x3F | 0x80 for byte in range(256))
_unused: list[str] = []

os.register_at_fork(after_in_child=_unused.clear)


def new_id() -> str:
    """A version 4 UUID. Each task needs three, and a system call for each showed in profiles."""
    while True:
        try:
            return _unused.pop()
        except IndexError:
            _unused.extend(_draw())


def _draw() -> list[str]:
    drawn = bytearray(os.urandom(16 * _PER_DRAW))
    drawn[6::16] = drawn[6::16].translate(_AS_VERSION)
    drawn[8::16] = drawn[8::16].translate(_AS_VARIANT)
    return list(map("-".join, _GROUPS.findall(drawn.hex())))
