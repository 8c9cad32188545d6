"""The systemd units, and the sandbox for agents. scripts/test-systemd has systemd itself run them."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gateway.processes.keepers import STARTER_VARIABLE
from tests.support import confine
from tests.support.gateway import CALLERS, COMMAND
from tests.support.service import ROOT, SYSTEM_PATH, WrappedGateway, bubblewrap, program

UNIT = ROOT / "systemd/ldp-gateway.service"
KEEPERS_UNIT = ROOT / "systemd/ldp-gateway-keepers.service"
COMMIT = "git add -A && git -c user.name=Agent -c user.email=agent@example.test commit -qm Work"


@pytest.mark.parametrize(("folder", "scope"), [("systemd", "--system"), ("systemd/user", "--user")])
def test_the_units_verify_cleanly(tmp_path, folder, scope):
    units = []
    for unit in (ROOT / folder).glob("ldp-gateway*"):
        units.append(tmp_path / unit.name)
        units[-1].write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={COMMAND}", unit.read_text()))
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    verified = subprocess.run([program("systemd-analyze"), scope, "verify", *units], capture_output=True, env=env)
    assert (bool(units), verified.returncode, verified.stdout + verified.stderr) == (True, 0, b"")


@pytest.mark.parametrize("unit", [UNIT, KEEPERS_UNIT], ids=lambda unit: unit.stem)
def test_a_system_unit_scores_three_or_less_and_names_what_it_leaves_off(unit):
    command = [program("systemd-analyze"), "security", "--offline=true", unit]
    report = subprocess.run(command, capture_output=True, text=True, env={"LANG": "C.UTF-8"}, check=True).stdout
    assert float(re.search(r"exposure level for .*: ([\d.]+)", report)[1]) <= 3.0
    left_off = set(re.findall(r"(?m)^✗ (\w+)", report))
    explained = UNIT.read_text().partition("# Left off:")[2]
    # The first has its reasons beside it, and ProtectClock brings the second.
    assert {name for name in left_off if name not in explained} <= {"RestrictAddressFamilies", "DeviceAllow"} < left_off


def test_agents_are_confined_as_the_gateway_is():
    """The tests below try the gateway's unit, and so stand for both."""

    def protections(unit):
        lines = unit.read_text().partition("\nUser=")[2].partition("[Install]")[0].splitlines()
        return [line for line in lines if line and not line.startswith(("#", "LoadCredential="))]

    assert "ProtectSystem=strict" in protections(KEEPERS_UNIT) == protections(UNIT)


@pytest.mark.parametrize("folder", ["systemd", "systemd/user"])
def test_the_gateway_asks_where_the_keepers_unit_listens(folder):
    _, command, socket = confine.setting(ROOT / folder / KEEPERS_UNIT.name, "ExecStart")
    assert command == "keepers"
    assert f"{STARTER_VARIABLE}={socket}" in confine.setting(ROOT / folder / UNIT.name, "Environment")


def as_the_unit_confines(*writable):
    """An ordinary user with no capabilities or new privileges, a read-only system, few devices, and its filters."""
    program("systemd-analyze")
    assert [confine.setting(UNIT, key) for key in ("RestrictNamespaces", "MemoryDenyWriteExecute")] == [[], []]
    return [
        *(bubblewrap(), "--unshare-user", "--unshare-ipc", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
        *("--ro-bind", "/", "/", "--bind", "/proc", "/proc", "--dev", "/dev"),
        *(word for folder in writable for word in ("--bind", folder, folder)),
        *(sys.executable, "-I", confine.__file__, UNIT),
    ]


def sandboxed(settings, repo, *visible):
    """The delegate of conf/sandboxed-agent.toml, with this machine's paths and another agent."""
    example = tomllib.loads((ROOT / "conf/sandboxed-agent.toml").read_text())["delegates"]["coder"]["command"]
    words = [str(repo.path) if word == "/srv/app" else word for word in example[1 : example.index("--")]]
    at = words.index("--ro-bind")
    installed = (sys.prefix, sys.base_prefix, Path(COMMAND).parents[1], ROOT)
    words[at : at + 3] = [word for path in installed for word in ("--ro-bind", path, path)]
    words += [word for path in visible for word in ("--bind", path, path)]
    command = [ROOT / "conf" / example[0], *words, "--", *settings["command"]]
    return settings | {"command": list(map(str, command)), "env": {"PATH": SYSTEM_PATH} | settings["env"]}


LOOK_AROUND = """
def read(path):
    try:
        with open(path, 'rb') as file:
            return file.read()
    except OSError:
        return b''
seen = [path for path in {paths!r} if read(path)]
seen += ['environ'] if any(b'from-the-environment' in read(path) for path in environs) else []
say(json.dumps(seen))
"""


async def test_a_sandboxed_agent_reads_no_secret_or_state_and_still_commits_and_asks(tmp_path_factory, agent, repo):
    folder, ledger = tmp_path_factory.mktemp("gw"), agent.settings()["env"]["LEDGER"]
    (folder / "tmp").mkdir()
    (folder / "bob.token").write_text("bob-token")
    callers = CALLERS | {"bob": {"token": {"file": "bob.token"}}, "eve": {"token": {"env": "EVE_TOKEN"}}}
    delegates = {"bare": agent.settings(), "boxed": sandboxed(agent.settings(tools=["ask_human"]), repo, ledger)}
    env = {"EVE_TOKEN": "from-the-environment", "TMPDIR": str(folder / "tmp")}
    async with WrappedGateway(folder, delegates, callers=callers, env=env, projects=repo.as_project) as gateway:
        await gateway.start(*as_the_unit_confines(folder, repo.path, ledger))
        private = [str(folder / name) for name in ("config.toml", "bob.token", "state/gateway.db")]
        private.append(f"/proc/{gateway.main.pid}/environ")
        session = await gateway.post("/v1/sessions", {"project": "app"})

        async def run(script, delegate="boxed"):
            task = await gateway.run(script, delegate=delegate, session=session["id"])
            assert task["state"] == "completed", task["error"]
            return task["output"]["text"]

        look = LOOK_AROUND.format(paths=private)
        # Unconfined, it looks at the gateway alone; in the sandbox, at every process that it can see.
        assert json.loads(await run(f"environs = {private[-1:]}\n{look}", "bare")) == [*private, "environ"]
        assert json.loads(await run(f"import glob; environs = glob.glob('/proc/*/environ')\n{look}")) == []

        async def succeeds(command):
            return await run(f"say(str(subprocess.run({command!r}, shell=True, stdin=-3).returncode))") == "0"

        assert await succeeds(f"echo new > new.txt && {COMMIT}")
        assert not await succeeds("git config filter.x.clean program")
        assert not await succeeds('echo . > "$(git rev-parse --git-dir)/commondir"')
        asking = await gateway.submit("say(tool('ask_human', question='Colour?')['answer'])", session=session["id"])
        await gateway.answer(await gateway.question(), text="blue")
        assert (await gateway.ended(asking))["output"]["text"] == "blue"
        assert (await gateway.post(f"/v1/sessions/{session['id']}/merge", {}))["closed_reason"] == "merged"
        assert repo.read("new.txt") == "new\n"
        assert await gateway.stop() == 0


async def test_a_node_agent_and_git_work_within_the_units_limits(tmp_path, tmp_path_factory, independent_agent, repo):
    settings = independent_agent("codex", permissions="allow")
    settings["command"][1] = "-rn"  # it is no longer root when it makes its network namespace
    wrapper = as_the_unit_confines(tmp_path, folder := tmp_path_factory.mktemp("gw"))
    read_clock = "print(ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)), flush=True)"
    forbidden = f"import ctypes, socket; {read_clock}; socket.socket(socket.AF_PACKET)"
    tried = subprocess.run([*wrapper, sys.executable, "-c", forbidden], capture_output=True, text=True)
    assert (tried.stdout, "not supported by protocol" in tried.stderr) == ("-1\n", True)

    env = {"TMPDIR": str(folder)}  # a short path, as a socket goes there
    async with WrappedGateway(folder, {"codex": settings}, env=env, projects=repo.as_project) as gateway:
        await gateway.start(*wrapper)
        session = await gateway.post("/v1/sessions", {"project": "app"})
        task = await gateway.run("[[shell git log --format=%s > log.txt]]", session=session["id"])
        assert task["state"] == "completed", task["error"]
        await gateway.post(f"/v1/sessions/{session['id']}/merge", {"commit": "Add the log"})
        assert repo.read("log.txt") == "First\n"
        assert await gateway.stop() == 0
