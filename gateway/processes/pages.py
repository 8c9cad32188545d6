"""A queue of bytes in pages of one size. One large bytearray would be copied as it moves, and take thrice the room."""

from collections.abc import Iterator

_PAGE_BYTES = 32 * 1024


class Pages:
    def __init__(self) -> None:
        self.size = 0
        self._pages: list[bytearray] = []
        self._start = 0  # within the first page

    def append(self, data: bytes) -> None:
        start, self.size = self.size, self.size + len(data)
        while len(self._pages) * _PAGE_BYTES < self._start + self.size:
            self._pages.append(bytearray(_PAGE_BYTES))
        for page, low, high, at in self._spans(start, self.size):
            page[low:high] = data[at + low - start : at + high - start]

    def cut(self, count: int) -> None:
        """Remove so many from the front."""
        spent, self._start = divmod(self._start + count, _PAGE_BYTES)
        del self._pages[:spent]
        self.size -= count

    def read(self, start: int, end: int) -> bytes:
        return b"".join(page[low:high] for page, low, high, _ in self._spans(start, end))

    def count(self, byte: bytes, start: int, end: int) -> int:
        return sum(page.count(byte, low, high) for page, low, high, _ in self._spans(start, end))

    def after_first(self, byte: bytes, start: int) -> int:
        """The position after it, or 0 if there is none."""
        for page, low, high, at in self._spans(start, self.size):
            if (found := page.find(byte, low, high)) >= 0:
                return at + found + 1
        return 0

    def after_last(self, byte: bytes, start: int, end: int) -> int:
        for page, low, high, at in reversed(list(self._spans(start, end))):
            if (found := page.rfind(byte, low, high)) >= 0:
                return at + found + 1
        return 0

    def _spans(self, start: int, end: int) -> Iterator[tuple[bytearray, int, int, int]]:
        """Each page of the range, with the range's bounds in it and the position of its first byte."""
        for index in range((self._start + start) // _PAGE_BYTES, len(self._pages)):
            if (at := index * _PAGE_BYTES - self._start) >= end:
                return
            yield self._pages[index], max(0, start - at), min(_PAGE_BYTES, end - at), at
