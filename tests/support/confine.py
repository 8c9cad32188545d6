"""`confine.py UNIT COMMAND...` runs a command under the unit's limits on system calls and address families."""

import ctypes
import errno
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

ALLOW, FAIL_WITH, EQUALS = 0x7FFF0000, 0x00050000, 4


class Comparison(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]


def setting(unit, key):
    lines = Path(unit).read_text().splitlines()
    return [word for line in lines if line.startswith(f"{key}=") for word in line.partition("=")[2].split()]


@cache
def groups():
    listing = subprocess.run(["/usr/bin/systemd-analyze", "syscall-filter"], capture_output=True, text=True).stdout
    blocks = [[line.strip() for line in block.splitlines() if "#" not in line] for block in listing.split("\n\n")]
    return {block[0]: block[1:] for block in blocks if block}


def calls_in(names):
    return {call for name in names for call in (calls_in(groups()[name]) if name[0] == "@" else [name])}


def load_filter(otherwise, rules):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(otherwise))
    for action, call, *tests in rules:
        if (number := library.seccomp_syscall_resolve_name(call.encode())) >= 0:
            array = (Comparison * len(tests))(*tests)
            assert library.seccomp_rule_add_array(context, action, number, len(tests), array) == 0
    assert library.seccomp_load(context) == 0


if __name__ == "__main__":
    unit, *command = sys.argv[1:]
    families = {getattr(socket, name) for name in setting(unit, "RestrictAddressFamilies")}
    calls = calls_in(["@default", *setting(unit, "SystemCallFilter")])
    others = [Comparison(0, EQUALS, family) for family in range(64) if family not in families]
    load_filter(ALLOW, [(FAIL_WITH | errno.EAFNOSUPPORT, "socket", other) for other in others])
    [refusal] = setting(unit, "SystemCallErrorNumber")
    load_filter(FAIL_WITH | getattr(errno, refusal), [(ALLOW, call) for call in calls])
    os.execv(command[0], command)
