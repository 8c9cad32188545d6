"""Logging: readable on a terminal, JSON otherwise, and never in a task's way."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

_MAX_WAITING_LINES = 50_000
_GATHER_SECS = 0.02
_encode = msgspec.json.Encoder(enc_hook=repr).encode


class _Writer:
    """Writes to stderr from a thread, so a full disk or a pipe that nobody reads drops lines and stops nothing."""

    def __init__(self) -> None:
        self._lines = deque[str](maxlen=_MAX_WAITING_LINES)
        self._waiting = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def msg(self, line: str) -> None:
        self._lines.append(line)
        if not self._waiting.is_set():
            self._waiting.set()

    debug = info = warning = error = critical = msg

    def _run(self) -> None:
        while self._lines or not self._closing:
            self._waiting.wait()
            time.sleep(_GATHER_SECS)
            self._waiting.clear()
            text = "".join([self._lines.popleft() + "\n" for _ in range(len(self._lines))])
            data = text.encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]

    def close(self) -> None:
        self._closing = True
        self._waiting.set()
        self._thread.join(1)


_writers: list[_Writer] = []


class _FromStdlib(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A library's exception can quote a request, tokens included, so only its type is kept.
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        structlog.get_logger().warning(record.getMessage().partition("\n")[0], logger=record.name, error=kind)


def _as_json(_logger: object, level: str, entry: EventDict) -> str:
    """One step in place of structlog's four, as each task logs a line."""
    if "exc_info" in entry:
        entry = structlog.processors.format_exc_info(None, level, entry)
    entry["level"], entry["timestamp"] = "error" if level == "exception" else level, datetime.now(UTC)
    return _encode(entry).decode()


def _as_plain_text(_logger: object, _level: str, entry: EventDict) -> dict[str, Any]:
    """Peers choose some of these values, and a terminal would obey their escapes."""
    return {
        key: repr(value) if isinstance(value, str) and not value.isprintable() and key != "exception" else value
        for key, value in entry.items()
        if value is not None
    }


def close() -> None:
    """Write out what is waiting, before an exec. An exit does that by itself."""
    for writer in _writers:
        writer.close()


def configure(level: str) -> None:
    processors: list[Processor] = [_as_json]
    if sys.stderr.isatty():
        processors = [
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            _as_plain_text,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback),
        ]
    _writers.append(writer := _Writer())
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_FromStdlib()], force=True)
