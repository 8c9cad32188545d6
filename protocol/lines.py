"""Splitting a byte stream into lines of bounded length."""

from collections.abc import Iterator


class LineTooLong(Exception):
    pass


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unfinished = bytearray()

    @property
    def held_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield each line that `data` completes; those before an overlong one are still delivered."""
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._extend(end)
            line = bytes(self._unfinished).removesuffix(b"\r")
            self._unfinished.clear()
            yield line
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        if len(self._unfinished) + len(piece) > self._limit:
            raise LineTooLong(f"a line is longer than {self._limit} bytes")
        self._unfinished += piece
