"""The lines that a keeper keeps. They lie in one buffer, so that a line costs no object and no step of its own."""

_NEWLINE = b"\n"
_STRIDE_BYTES = 4096


class Backlog:
    def __init__(self) -> None:
        self.forgotten = 0  # the number of the line before the first that is kept
        self.size = 0  # of the whole lines; an unfinished one may follow them
        self.sent = 0  # how much of that the client has been sent
        self._data = bytearray()

    def add(self, data: bytes, line_bytes: int) -> bool:
        """False at a line that is too long. Those before it are kept."""
        start = len(self._data)
        self._data += data
        while len(self._data) - self.size > line_bytes:
            end = self._data.rfind(_NEWLINE, self.size, self.size + line_bytes + 1)
            if end < 0:
                del self._data[self.size :]
                return False
            self.size = end + 1
        self.size = self._data.rfind(_NEWLINE, start) + 1 or self.size
        return True

    def finish_line(self) -> None:
        if len(self._data) > self.size:
            self._data += _NEWLINE
            self.size = len(self._data)

    def next_batch(self, most_bytes: int) -> bytearray:
        start, self.sent = self.sent, min(self.size, self.sent + most_bytes)
        return self._data[start : self.sent]

    def forget(self, through: int) -> None:
        self._cut(self._end_of(through, self.size))

    def forget_sent(self) -> None:
        self._cut(self._data.rfind(_NEWLINE, 0, self.sent) + 1)

    def shrink(self, below: int, through: int, only_sent: bool) -> None:
        """Forget as few lines as bring the size below a bound, and none after the number `through`."""
        if self.size >= below and through > self.forgotten:
            enough = self._data.find(_NEWLINE, self.size - below) + 1
            self._cut(self._end_of(through, min(enough, self.sent) if only_sent else enough))

    def _end_of(self, number: int, within: int) -> int:
        """Where that line ends, or else the last that ends within so many bytes."""
        at, lines = 0, number - self.forgotten
        while (count := self._data.count(_NEWLINE, at, min(at + _STRIDE_BYTES, within))) < lines:
            at, lines = at + _STRIDE_BYTES, lines - count
            if at >= within:
                return self._data.rfind(_NEWLINE, 0, within) + 1
        for _ in range(lines):
            at = self._data.index(_NEWLINE, at) + 1
        return at

    def _cut(self, end: int) -> None:
        self.forgotten += self._data.count(_NEWLINE, 0, end)
        del self._data[:end]
        self.size -= end
        self.sent = max(0, self.sent - end)
