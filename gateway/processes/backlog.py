"""The lines that a keeper keeps. They lie end to end, so that a line costs no object and no step of its own."""

from gateway.processes.pages import Pages

_NEWLINE = b"\n"
_STRIDE_BYTES = 2048


class Backlog:
    def __init__(self) -> None:
        self.forgotten = 0  # the number of the line before the first that is kept
        self.size = 0  # of the whole lines; an unfinished one may follow them
        self.sent = 0  # how much of that the client has been sent
        self._data = Pages()

    def add(self, data: bytes, line_bytes: int) -> bool:
        """False at a line that is too long, which ends the adding. Those before it are kept."""
        start = self._data.size
        self._data.append(data)
        while self._data.size - self.size > line_bytes:
            if not (end := self._data.after_last(_NEWLINE, self.size, self.size + line_bytes + 1)):
                return False
            self.size = end
        self.size = self._data.after_last(_NEWLINE, start, self._data.size) or self.size
        return True

    def finish_line(self) -> None:
        if self._data.size > self.size:
            self._data.append(_NEWLINE)
            self.size = self._data.size

    @property
    def last(self) -> int:
        """The number of the last whole line."""
        return self.forgotten + self._data.count(_NEWLINE, 0, self.size)

    def next_batch(self, most_bytes: int) -> bytes:
        start, self.sent = self.sent, min(self.size, self.sent + most_bytes)
        return self._data.read(start, self.sent)

    def forget(self, through: int) -> None:
        self._cut(self._end_of(through, self.size))

    def forget_sent(self) -> None:
        self._cut(self._data.after_last(_NEWLINE, 0, self.sent))

    def shrink(self, below: int, through: int, only_sent: bool) -> None:
        """Forget as few lines as bring the size below a bound, and none after the number `through`."""
        if self.size >= below and through > self.forgotten:
            enough = self._data.after_first(_NEWLINE, self.size - below)
            self._cut(self._end_of(through, min(enough, self.sent) if only_sent else enough))

    def _end_of(self, number: int, within: int) -> int:
        """Where that line ends, or else the last that ends within so many bytes."""
        at, lines = 0, number - self.forgotten
        while (count := self._data.count(_NEWLINE, at, min(at + _STRIDE_BYTES, within))) < lines:
            at, lines = at + _STRIDE_BYTES, lines - count
            if at >= within:
                return self._data.after_last(_NEWLINE, 0, within)
        for _ in range(lines):
            at = self._data.after_first(_NEWLINE, at)
        return at

    def _cut(self, end: int) -> None:
        self.forgotten += self._data.count(_NEWLINE, 0, end)
        self._data.cut(end)
        self.size -= end
        self.sent = max(0, self.sent - end)
