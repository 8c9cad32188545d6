"""From a launch spec to one that runs the same program in a sandbox. Everything here blocks."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from gateway.model import hosts
from gateway.model.hosts import Scope, Target
from gateway.processes.sandbox.placeholders import Placeholder
from gateway.processes.sandbox.view import Unavailable, View
from gateway.processes.spec import LaunchSpec

PYTHON = os.path.realpath(sys.executable)  # which needs nothing of its virtual environment

_PACKAGE = Path(__file__).parents[2]
# A gateway that is still running starts the supervisors of an upgrade, so every version must keep this entry point.
_SUPERVISOR = "import sys; sys.path.append(sys.argv[1]); from gateway.processes.sandbox.supervisor import main; main()"
_APART = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
TIED = ("--die-with-parent", "--new-session")
_OF_THE_DESKTOP = ("SSH_AUTH_SOCK", "SSH_ASKPASS", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "GNUPGHOME")
_INSIDE = {"TMPDIR": "/tmp", "npm_config_update_notifier": "false"}  # or each npm would be a question
_FIRST_FREE_PORT = 1024
_TRY_SECS = 30

NAMESPACE_FIX = (
    "let the gateway's user make user namespaces (docs/sandbox.md says how on each system), "
    "or set `sandbox = false` to run it unconfined"
)


class Plan(Struct, frozen=True, kw_only=True):
    view: View
    line: Path  # the socket on which the gateway hears of other hosts
    lock: Path  # the same for all sandboxes that guard these paths
    guarded: Sequence[tuple[Path, Placeholder | None]] = ()  # with what to make where there is nothing
    hosts: Sequence[Target] = ()
    unneeded: Sequence[str] = ()  # hosts that are refused without a question
    sockets: Sequence[Path] = ()  # the gateway's own, which it finds in its scratch folder
    logins: Sequence[tuple[Path, Path]] = ()  # the user's file, and its copy


def confine(spec: LaunchSpec, plan: Plan) -> LaunchSpec:
    """Raises `Unavailable` or OSError."""
    for path in (Path(PYTHON), *Path(PYTHON).parent.parent.glob("pyvenv.cfg"), Path(sys.base_prefix, "lib"), _PACKAGE):
        plan.view.insist(path)
    loopback = [one for one in plan.hosts if one.address and hosts.scope_of(one.address) is Scope.LOOPBACK]
    forwards = {Target(str(one.address), one.port): one for one in loopback if (one.port or 0) >= _FIRST_FREE_PORT}
    order = {
        "line": plan.line,
        "lock": plan.lock,
        "guarded": plan.guarded,
        "hosts": [*map(str, plan.hosts)],
        "unneeded": plan.unneeded,
        "sockets": plan.sockets,
        "forwards": [*map(str, forwards)],
        # Unless some port of the host's can be had only by asking the proxy.
        "has_own_loopback": all((one.port or 0) >= _FIRST_FREE_PORT for one in loopback),
        "logins": plan.logins,
    }
    supervisor = (PYTHON, "-I", "-S", "-c", _SUPERVISOR, str(_PACKAGE.parent), json.dumps(order, default=str))
    entry = (PYTHON, "-I", "-S", str(Path(__file__).with_name("entry.py")))
    env = {name: value for name, value in spec.env.items() if name not in _OF_THE_DESKTOP} | _INSIDE
    return LaunchSpec((*supervisor, *offline(plan.view, spec.cwd), *TIED, "--", *entry, *spec.command), env, spec.cwd)


def offline(view: View, cwd: Path) -> list[str]:
    """What to put before a command that needs no network, and so no supervisor."""
    return [bubblewrap(), *_APART, *view.arguments(), "--chdir", str(cwd)]


def read_only(hidden: Path) -> list[str]:
    """Likewise, for a command inside a sandbox that must change nothing, and must not see one of its folders."""
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/var/tmp", "--tmpfs", str(hidden))
    return [bubblewrap(), *_APART, *TIED, *mounts, "--setenv", "TMPDIR", "/var/tmp"]


def bubblewrap() -> str:
    if sys.platform != "linux":
        raise Unavailable("it needs Linux; set `sandbox = false` to run it unconfined")
    if not (program := shutil.which("bwrap")):
        fix = "install the package bubblewrap, or set `sandbox = false` to run it unconfined"
        raise Unavailable(f"bwrap is not on the gateway's PATH; {fix}")
    return os.path.realpath(program)


def why_impossible() -> str | None:
    """On this host, for this user."""
    (view := View()).show(Path("/"))
    try:
        output_of(LaunchSpec((*offline(view, Path("/")), "/bin/sh", "-c", ":"), {}, Path("/")))
    except (Unavailable, OSError) as error:
        return str(error)
    return None


def output_of(trial: LaunchSpec) -> str:
    """Of a confined program that cannot fail by itself. Raises `Unavailable`."""
    try:
        tried = subprocess.run(
            trial.command,
            env=trial.env,
            cwd=trial.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TRY_SECS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"bubblewrap could not be tried ({type(error).__name__}); {NAMESPACE_FIX}") from None
    if tried.returncode:
        raise Unavailable(f"bubblewrap failed ({tried.stderr.strip()[-500:]}); {NAMESPACE_FIX}")
    return tried.stdout
