"""Telling a full disk, which may have room in a moment, from faults that last."""

import re

_FULL = re.compile("No space left on device|[Dd]is[ck] quota exceeded|Out of diskspace")


def retry_after_for(fault: OSError | str) -> int | None:
    """0 if it tells of a full disk. A text is what git has said, which has no errno to give."""
    return 0 if _FULL.search(fault if isinstance(fault, str) else fault.strerror or "") else None
