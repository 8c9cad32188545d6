"""Counts the bytecode instructions that a server runs, in all its threads.

The first SIGWINCH starts that, and each later one writes the counts so far to the file that COUNTS names.
"""

import json
import os
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

counts, has_begun = Counter(), threading.Event()


def count(frame, event, _):
    counts[frame.f_code] += event == "opcode"
    return count


def enter(frame, *_):
    frame.f_trace_lines, frame.f_trace_opcodes = False, True
    return count if has_begun.is_set() else None


def report(*_):
    sys.settrace(None)
    found = [(code.co_filename, code.co_qualname, number) for code, number in counts.copy().items()]
    (draft := Path(os.environ["COUNTS"] + ".draft")).write_text(json.dumps(found))
    draft.rename(os.environ["COUNTS"])
    if client := sys.modules.get("gateway.links.http_client"):
        assert client._IDLE_SECS
        client._IDLE_SECS = 60  # counting is so slow that each task would find its connection expired
    has_begun.set()
    sys.settrace(enter)


threading.settrace(enter)
signal.signal(signal.SIGWINCH, report)
