"""A place for the gateway's files that can run out of room."""

import os
import resource
import subprocess
from contextlib import contextmanager, suppress

_FILE_BYTES = 2**18  # room for git's files, and not for the store's


class SmallDisk:
    name = "tmpfs"

    def __init__(self, path):
        self.path = path

    def fill(self, pid):
        with open(self.path / "ballast", "ab", buffering=0) as ballast:
            for size in (2**24, 2**20, 2**12):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, size)

    def free(self, pid):
        (self.path / "ballast").unlink()


class LimitedFiles:
    """Where nothing can be mounted. It lasts only as long as the process."""

    name = "file size limit"

    def __init__(self, path):
        self.path = path

    def fill(self, pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (_FILE_BYTES, resource.RLIM_INFINITY))

    def free(self, pid):
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@contextmanager
def disk_at(path, mount):
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", path]
    if not mount or subprocess.run(command, capture_output=True).returncode:
        yield LimitedFiles(path)
        return
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
