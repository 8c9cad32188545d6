"""Runs as root in the virtual machine of scripts/test-systemd. It takes its commands from the manual."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import traceback
import urllib.request
from pathlib import Path

CLONE, RELEASE = Path("/mnt/clone"), Path("/mnt/release")
GATEWAY, KEEPERS = "ldp-gateway.service", "ldp-gateway-keepers.service"
PIP = "PIP_NO_INDEX=1 PIP_FIND_LINKS=/mnt/wheels PIP_DISABLE_PIP_VERSION_CHECK=1"

AGENT = """
[delegates.scripted]
command = ["/usr/bin/python3", "-I", "-S", "{clone}/tests/support/scripted_agent.py"]
skills = ["work"]
mode_warning = false
tools = ["ask_human"]
env = {{ LEDGER = "{home}/ledger", KEY = {{ {secret} }} }}
"""

CONFINED = """
[delegates.confined]
command = ["/usr/bin/python3", "-I", "-S", "{clone}/tests/support/scripted_agent.py"]
skills = ["confined"]
mode_warning = false
tools = ["ask_human"]
env = {{ LEDGER = "/tmp/ledger" }}
sandbox = {{ read = ["/"], network = ["127.0.0.1:8090"] }}

[projects.own]
path = "{home}/app"
setup = "test ! -e {config}/config.toml"
"""

# It is asked about a host, which is no use to a machine without a network, and then looks around and commits.
CONFINED_TURN = """
import glob, urllib.request
def status(url):
    try:
        return urllib.request.urlopen(url).status
    except urllib.error.HTTPError as error:
        return error.code
seen = [status('http://far.invalid/'), status('http://127.0.0.1:8090/readyz')]
seen += [tool('ask_human', question='Colour?')['answer']]
seen += [path for pattern in {private!r} for path in glob.glob(pattern)]
subprocess.run('touch a && git add a && git -c user.name=A -c user.email=a@example.test commit -qm Work', shell=True)
say(json.dumps(seen))
"""

# It counts aloud until it is told to finish, and then uses what it was given before the disturbance.
TURN = """
import tempfile
note = tempfile.NamedTemporaryFile('w'); note.write('kept'); note.flush()
open('{marks}.began', 'a').write('once')
count = 0
while not count or not os.path.exists('{marks}.finish'):
    say(f'{{count}} '); count += 1; sleep(0.5)
open('{marks}.count', 'w').write(str(count))
tempfile.TemporaryFile(dir='/tmp').close()
say(' '.join([open(note.name).read(), os.environ['KEY'], tool('ask_human', question='Colour?')['answer']]))
"""

failures = []


def check(name, step, *arguments):
    began = time.monotonic()
    try:
        step(*arguments)
    except Exception:
        failures.append(name)
        print(f"FAILED {name}\n{traceback.format_exc(-2)}")
        return False
    print(f"ok     {name} ({time.monotonic() - began:.0f} s)")
    return True


def until(condition, secs=180):
    deadline = time.monotonic() + secs
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.5)
    return value


def documented(heading, page="service", clone=CLONE):
    section = (clone / f"docs/{page}.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"(?s)```sh\n(.*?)```", section)[1]


def shell(commands, user="root", clone=CLONE):
    """Line by line, as `sh -e` lets the first half of an `&&` fail."""
    lines = "".join(f"{{ {line}; }} || exit\n" for line in commands.splitlines())
    script = f'export {PIP} PATH="$HOME/.local/bin:$PATH"; cd {clone}\n{lines}'
    ran = subprocess.run(["runuser", "-l", user, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, f"{commands}\n{ran.stdout[-1500:]}{ran.stderr[-1500:]}"
    return ran.stdout.strip()


def processes():
    """The cgroup and command of each."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            found.append(((folder / "cgroup").read_text().strip(), (folder / "cmdline").read_text()))
        except OSError:
            continue
    return found


class Installation:
    def __init__(self, user, home, config, secret):
        self.user, self.home, self.config, self.secret = user, Path(home), Path(config), secret
        self.scope = "--system" if user == "root" else "--user"
        self.turns = 0

    def systemctl(self, words):
        return shell(f"systemctl {self.scope} {words}", self.user)

    def read_secret(self, name):
        return (self.config / "secrets" / name).read_text().strip()

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.read_secret('admin.token')}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:8090/v1{path}", body and json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=180) as reply:
            return json.load(reply)

    def install(self, heading, clone=CLONE):
        shell(documented(heading, clone=clone), self.user, clone)
        with open(self.config / "config.toml", "a") as config:
            config.write("agent_start_secs = 180\n")  # [limits] is the last table, and emulation is slow
            config.write(AGENT.format(clone=CLONE, home=self.home, secret=self.secret))
        self.systemctl(f"restart {GATEWAY}")

    def turn(self, disturb=lambda: None, unit=KEEPERS):
        """The task completes once, with all its text, whatever `disturb` does in the middle."""
        self.turns += 1
        marks = self.home / f"turn{self.turns}"
        path = "/tasks/" + self.call("/tasks", {"skill": "work", "input": TURN.format(marks=marks)})["id"]
        try:
            until(lambda: marks.with_suffix(".began").exists() or self.call(path)["ended_at"])
            groups = {Path(group).name for group, command in processes() if "scripted_agent" in command}
            disturb()
        finally:
            marks.with_suffix(".finish").touch()

        def ended():
            for question in self.call("/questions?state=open")["items"]:
                self.call(f"/questions/{question['id']}/answer", {"text": "blue"})
            return self.call(path)["ended_at"]

        until(ended)
        task = self.call(path)
        assert task["state"] == "completed", task["error"]
        counted = "".join(f"{n} " for n in range(int(marks.with_suffix(".count").read_text())))
        assert task["output"]["text"] == f"{counted}kept {self.read_secret('client.secret')} blue", task["output"]
        assert marks.with_suffix(".began").read_text() == "once"
        assert groups == {unit}, groups
        return path

    def confined_turn(self):
        """With a restart while its question is open."""
        owner = "ldp-gateway" if self.user == "root" else self.user
        git = f"runuser -u {owner} -- git -C {self.home} -c user.name=A -c user.email=a@example.test"
        shell(f"{git} init -q -b main app\n{git} -C app commit -q --allow-empty -m First")
        with open(self.config / "config.toml", "a") as config:
            config.write(CONFINED.format(clone=CLONE, home=self.home, config=self.config))
        self.restart()
        assert "sandbox: from the inside" in shell("ldp-gateway check", self.user)
        private = [f"{self.config}/*", "/run/credentials/*/*", "/var/lib/ldp-gateway/*", f"{self.home}/app/*"]
        private.append(f"{self.home}/.local/state/ldp-gateway/*")
        session = self.call("/sessions", {"project": "own"})["id"]
        task = {"skill": "confined", "session": session, "input": CONFINED_TURN.format(private=private)}
        path = "/tasks/" + self.call("/tasks", task)["id"]
        for disturb, answer in ((self.restart, {"decision": "deny"}), (lambda: None, {"text": "blue"})):
            asked = until(lambda: self.call("/questions?state=open")["items"] or self.call(path)["ended_at"])
            assert isinstance(asked, list), self.call(path)
            disturb()
            self.call(f"/questions/{asked[0]['id']}/answer", answer)
        until(lambda: self.call(path)["ended_at"])
        assert self.call(path)["output"]["text"] == '[403, 200, "blue"]', self.call(path)
        self.call(f"/sessions/{session}/merge", {"squash": False})
        assert (self.home / "app/a").exists()

    def main_pid(self, unit=GATEWAY):
        return int(self.systemctl(f"show --value -p MainPID {unit}"))

    def replace_gateway(self, how):
        gateway, starter = self.main_pid(), self.main_pid(KEEPERS)
        how()
        until(lambda: self.main_pid() not in (0, gateway))
        self.systemctl(f"start {GATEWAY}")  # which waits until it is ready
        assert self.main_pid(KEEPERS) == starter != 0, "the keepers' unit did not stay"

    def restart(self):
        self.systemctl("daemon-reload")
        self.replace_gateway(lambda: self.systemctl(f"restart {GATEWAY}"))

    def kill(self):
        self.replace_gateway(lambda: os.kill(self.main_pid(), signal.SIGKILL))

    def upgrade(self):
        self.replace_gateway(lambda: shell(documented("From 0.2.0 on", "upgrading")))

    def stop_leaves_nothing(self):
        def ours():
            return [command for group, command in processes() if "ldp-gateway" in group]

        path = "/tasks/" + self.call("/tasks", {"skill": "work", "input": "say(str(stubborn_child()))"})["id"]
        until(lambda: self.call(path)["ended_at"])
        orphan = Path("/proc", self.call(path)["output"]["text"])
        assert orphan.exists() and ours()
        self.systemctl(f"stop {GATEWAY}")
        until(lambda: not ours() and not orphan.exists(), 30)
        assert not self.systemctl("list-units --failed --no-legend 'ldp-gateway*'")

    def try_all(self, name):
        check(f"{name}: a turn", self.turn)
        check(f"{name}: a restart during a turn", self.turn, self.restart)
        check(f"{name}: SIGKILL during a turn", self.turn, self.kill)
        check(f"{name}: a turn in a sandbox", self.confined_turn)
        check(f"{name}: a stop leaves no process", self.stop_leaves_nothing)


def scores():
    for unit in (GATEWAY, KEEPERS):
        score = float(re.search(r"exposure level for .*: ([\d.]+)", shell(f"systemd-analyze security {unit}"))[1])
        print(f"       {unit} scores {score}")
        assert score <= 3.0


def system_site():
    return Installation("root", "/var/lib/ldp-gateway-home", "/etc/ldp-gateway", 'credential = "client.secret"')


def add_project():
    shell(
        "git init -q -b main /srv/app\ngit -C /srv/app -c user.name=A -c user.email=a@a commit --allow-empty -m First"
    )
    assert shell(documented("Add a project")).endswith("hello")


def remove_system_site():
    shell(f"systemctl disable --now ldp-gateway.socket {GATEWAY}")
    shell("rm -r /usr/local/bin/ldp-gateway /opt/ldp-gateway /etc/ldp-gateway /var/lib/ldp-gateway*")
    shell("rm -r /etc/systemd/system/ldp-gateway*\nsystemctl daemon-reload")


def try_system():
    if check("system: installing", (site := system_site()).install, "A system service"):
        check("system: the scores", scores)
        check("system: an upgrade during a turn", site.turn, site.upgrade)
        site.try_all("system")
        check("system: adding a project", add_project)
        remove_system_site()


def try_release():
    site, first = system_site(), []

    def follow(commands, clone):
        shell(commands, clone=clone)
        assert f'__version__ = "{shell("ldp-gateway --version")}"' in (clone / "gateway/__init__.py").read_text()
        assert site.call(first[0])["state"] == "completed"

    if check("release: installing", site.install, "A system service", RELEASE):
        check("release: a turn", lambda: first.append(site.turn(unit=GATEWAY)))
        check("release: upgrading", follow, documented("From 0.1.0", "upgrading"), CLONE)
        check("release: a restart during a turn after that", site.turn, site.restart)
        check("release: going back", follow, documented("Going back", "upgrading"), RELEASE)
        check("release: a turn after that", site.turn, lambda: None, GATEWAY)
        check("release: upgrading as its own manual says", follow, documented("Upgrading", clone=RELEASE), CLONE)
        check("release: a turn under its units", site.turn, lambda: None, GATEWAY)
        check("release: a stop leaves no process", site.stop_leaves_nothing)
        remove_system_site()


def try_user():
    shell("useradd -m ann\nloginctl enable-linger ann")
    site = Installation("ann", "/home/ann", "/home/ann/.config/ldp-gateway", 'file = "secrets/client.secret"')
    if check("user: installing", site.install, "On a workstation"):
        site.try_all("user")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["system", "release", "user"]:
        {"system": try_system, "release": try_release, "user": try_user}[part]()
    print(f"{len(failures)} checks failed" if failures else "all checks passed")
