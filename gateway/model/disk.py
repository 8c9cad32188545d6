"""Telling a full disk, which may have room in a moment, from faults that last."""

import re

# The last two are git's own. A checkout gives no cause for a write that fails once the file is open.
_FULL = re.compile("No space left on device|[Dd]is[ck] quota exceeded|Out of diskspace|error: unable to write file ")


def retry_after_for(fault: OSError | str) -> int | None:
    """0 if it tells of a full disk. A text is what git has said, which has no errno to give."""
    return 0 if _FULL.search(fault if isinstance(fault, str) else fault.strerror or "") else None
