"""With this folder as its PYTHONPATH, a gateway's wall clock is ahead by the seconds in the file CLOCK_FILE."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

from gateway.model import clock

true_time = time.time
time.time = lambda: true_time() + float(Path(os.environ["CLOCK_FILE"]).read_text())
clock.now = lambda: datetime.fromtimestamp(time.time(), UTC)
