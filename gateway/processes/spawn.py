"""Running the keeper's program, from the code that is installed now."""

import socket
import subprocess
import sys
from pathlib import Path

import psutil

from gateway.processes.environment import passed

# A gateway that is still running starts the keepers of an upgrade, so every version must keep this entry point.
_PROGRAM = "import sys; sys.path += sys.argv[1:]; from gateway.processes.keeper import main; main()"
_IMPORT_FOLDERS = (str(Path(__file__).parents[2]), str(Path(psutil.__file__).parents[1]))
_START_SECS = 60


def spawn_keeper(client: socket.socket) -> None:
    """Start a keeper that serves this connection, and close our copy. It blocks until the keeper runs."""
    try:
        with client:
            started = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, *_IMPORT_FOLDERS],
                env=passed(["LD_LIBRARY_PATH"]),
                stdin=client.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
                timeout=_START_SECS,
            )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"the keeper did not start in {_START_SECS} s") from None
    if started.returncode:
        cause = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"the keeper failed with status {started.returncode}: {cause}")
