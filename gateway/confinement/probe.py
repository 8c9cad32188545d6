"""Trying a delegate's sandbox from the inside, for `check`. This blocks."""

import json
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from gateway.agents.agent import Agent
from gateway.config.schema import AcpDelegateSettings, Config
from gateway.confinement.sandboxes import Sandboxes, with_home
from gateway.model.findings import Finding
from gateway.processes.sandbox.confine import PYTHON, output_of
from gateway.processes.sandbox.view import Unavailable
from gateway.processes.spec import LaunchSpec

# Prints what it was to be shown and is not, and then each thing that is not as it should be.
_INSIDE = """
import json, os, socket, sys
hosts, private, given = json.loads(sys.argv[1])
print(", ".join(path for path, sample in given.items() if not os.path.exists(sample)))
for path in private:
    if os.path.isfile(path):
        print(f"it can see {path}")
if os.readlink("/proc/self/ns/pid") in hosts:
    print("it can see the gateway's processes")
if not os.statvfs("/etc").f_flag & os.ST_RDONLY:
    print("the system is not read-only")
if not os.access(".", os.W_OK):
    print("it cannot write its own folder")
if os.readlink("/proc/self/ns/net") in hosts:
    print("it is on the host's network")
with socket.create_connection(os.environ["HTTP_PROXY"].removeprefix("http://").split(":"), 10) as proxy:
    proxy.sendall(b"PING\\r\\n\\r\\n")
    if not proxy.recv(64).startswith(b"HTTP/1.1 400"):
        print("its proxy does not answer")
"""
_SAMPLES = 100
_FIX = "see that `bwrap` on the gateway's PATH is bubblewrap itself"


def try_sandbox(
    settings: AcpDelegateSettings, agent: type[Agent], env: Mapping[str, str], config: Config, scratch: Path
) -> Finding:
    assert settings.sandbox
    subject, sandboxes = f"delegates.{settings.name}", Sandboxes(config, scratch / "lines", scratch=scratch)
    private = [*filter(None, [config.path]), *config.secret_files, *config.gateway.state_dir.glob("*")]
    (folder := scratch / "sandbox" / settings.name).mkdir(parents=True)
    try:
        namespaces = " ".join(Path("/proc/self/ns", name).resolve().name for name in ("pid", "net"))
        given = {str(path): str(_sample(path)) for path in (*settings.sandbox.read, *settings.sandbox.write)}
        order = json.dumps([namespaces, [*map(os.path.abspath, private)], given])
        spec = LaunchSpec((PYTHON, "-I", "-S", "-c", _INSIDE, order), env, folder)
        unseen, *faults = output_of(sandboxes.confine(spec, settings, None, sandboxes.line(), agent)).splitlines()
    except (Unavailable, OSError) as error:
        return Finding.failure(subject, "sandbox", str(error), _FIX)
    if faults:
        return Finding(subject, "sandbox", "failed", f"from the inside, {', and '.join(faults)}", _FIX)
    if unseen:
        problem = f"it cannot see {unseen}: each is missing, or is among what no sandbox is shown"
        return Finding(subject, "sandbox", "warning", problem, "correct `read` and `write`")
    home = Path(with_home(env)["HOME"]).resolve()
    if wide := [str(path) for path in settings.sandbox.write if home.is_relative_to(path.resolve())]:
        problem = f"it can write {wide[0]}, and so the files that your shell runs as it starts"
        return Finding(subject, "sandbox", "warning", problem, "name only the folders that it needs in `write`")
    seen = "it has its own folder and the proxy, and none of the gateway's files, processes or network"
    return Finding(subject, "sandbox", "ok", f"from the inside, {seen}")


def _sample(path: Path) -> Path:
    """A hidden folder is there but empty, so it is known by something in it."""
    return max((one for one in islice(path.glob("*"), _SAMPLES) if os.path.exists(one)), default=path)
