"""Server-sent events whose data is one JSON value."""

from collections.abc import Iterator

from protocol import jsontext
from protocol.lines import LineSplitter, LineTooLong

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b": heartbeat\n\n"


def frame(data: bytes, id: int | None = None, name: str | None = None) -> bytes:
    head = ("" if id is None else f"id: {id}\n") + (f"event: {name}\n" if name else "")
    return b"%sdata: %s\n\n" % (head.encode(), data.replace(b"\n", b" ").replace(b"\r", b" "))  # mere spacing in JSON


class Reader:
    """Works on bytes, so a character may be split anywhere."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = LineSplitter(limit)
        self._data = bytearray()
        self._after_return = False

    @property
    def held_bytes(self) -> int:
        """Of an event that is not whole yet."""
        return self._lines.held_bytes + len(self._data)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the data of each event that this completes. Raises `LineTooLong`."""
        fresh = data.removeprefix(b"\n") if self._after_return else data
        self._after_return = data.endswith(b"\r") if data else self._after_return
        for line in self._lines.feed(fresh.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            name, _, value = line.removeprefix(jsontext.BOM).partition(b":")
            if name == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
                if len(self._data) > self._limit:
                    raise LineTooLong(f"an event is longer than {self._limit} bytes")
            elif not line and self._data:
                event, self._data = bytes(self._data[:-1]), bytearray()
                if event.strip():
                    yield event
