"""A real gateway process, and plain HTTP to it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import sys
from copy import deepcopy
from pathlib import Path
from uuid import uuid4

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from gateway.processes.keepers import Keepers
from tests.support import wire
from tests.support.forking import fork
from tests.support.waiting import until

_CHECKOUTS_COMMAND = str(Path(sys.executable).with_name("ldp-gateway"))
# Set to try an installed gateway instead of the checkout.
COMMAND = os.environ.get("LDP_TEST_COMMAND") or _CHECKOUTS_COMMAND

CALLERS = {
    name: {
        "id": f"ldp:delegate:{name}",
        "secret": f"{name}-secret",
        "token": f"{name}-token",
        "operator": name == "root",
        "projects": ["app"] if name == "alice" else [],
    }
    for name in ("alice", "bob", "root")
}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def bare_environment(home, **more):
    """No agent of this machine is on this PATH, and none of its files are in this HOME."""
    if not (git := home / "bin/git").exists():
        git.parent.mkdir(exist_ok=True)
        git.symlink_to(shutil.which("git"))
    return {"HOME": str(home), "PATH": str(home / "bin"), "LANG": "C.UTF-8", **more}


async def run_command(*arguments, home, stdin=b"", cwd=None, command=COMMAND, **env):
    process = await asyncio.create_subprocess_exec(
        command,
        *map(str, arguments),
        stdin=-1,
        stdout=-1,
        stderr=-1,
        env=bare_environment(home, **env),
        cwd=cwd or home,
    )
    out, err = await process.communicate(stdin)
    return process.returncode, out.decode(errors="surrogateescape"), err.decode()


class Reply(dict):
    """A JSON answer with its status."""

    status = 200

    def refused(self, status, code):
        assert (self.status, self.get("code")) == (status, code), self
        assert self["detail"]
        return self["detail"]


class GatewayProcess:
    def __init__(self, folder, delegates, limits=None, gateway=None, callers=CALLERS, env=None, command=None, **tables):
        self.folder = folder
        self.command = command or COMMAND
        # The last release knows no keepers.
        usual = {"drain_secs": 0} | ({"detached_secs": 30} if self.command == COMMAND else {})
        self.env = env or {}
        self.config = {
            "gateway": {"listen": "127.0.0.1:0", "state_dir": "state", "workspace_dir": "work", **(gateway or {})},
            "limits": usual | (limits or {}),
            "callers": deepcopy(callers),
            "delegates": delegates,
            **tables,
        }
        self.config_path = folder / "config.toml"
        self.process = None
        self.log = []
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))

    def write_config(self):
        self.config_path.write_text("".join(f"{key} = {toml(table)}\n" for key, table in self.config.items()))

    async def spawn(self):
        self.write_config()
        command, env = (self.command, "serve", "--config", self.config_path), bare_environment(self.folder, **self.env)
        # Variables can change what is imported, and how.
        if self.command == _CHECKOUTS_COMMAND and not self.env and "LDP_TEST_COMMAND" not in os.environ:
            self.process = await fork(*command, env=env)
        else:
            self.process = await asyncio.create_subprocess_exec(*command, stderr=-1, env=env)
        self.log = []
        self._reading = asyncio.create_task(self._read_log())

    async def start(self):
        await self.spawn()
        return await self.ready()

    async def ready(self, secs=45):
        await until(lambda: self.logged("ready") or self._reading.done(), secs)
        assert self.logged("ready"), self.log
        self.url = self.logged("ready")[0]["urls"][0]
        return self

    async def _read_log(self):
        async for line in self.process.stderr:
            self.log.append(json.loads(line) if line.startswith(b"{") else {"event": "not_json", "line": line})

    def logged(self, event):
        return [entry for entry in self.log if entry["event"] == event]

    def take_errors(self):
        """For those that are expected, and must not fail the test."""
        errors = [entry for entry in self.log if entry.get("level") == "error"]
        self.log[:] = [entry for entry in self.log if entry not in errors]
        return {entry["event"] for entry in errors}

    async def stop(self, number=signal.SIGTERM):
        if self.process and self.process.returncode is None:
            self.process.send_signal(number)
        return await self.exited()

    async def exited(self):
        status = await self.process.wait()
        await self._reading
        faults = [entry for entry in self.log if entry.get("level") == "error" or entry["event"] == "not_json"]
        assert not faults, faults
        return status

    async def stop_keepers(self):
        keepers = Keepers(self.folder / self.config["gateway"]["state_dir"] / "keepers")
        await asyncio.gather(*map(keepers.stop, keepers.ids()))

    async def restart(self, number=signal.SIGKILL, *, reboot=False):
        """After a `reboot` its agents are gone too."""
        await self.stop(number)
        if reboot:
            await self.stop_keepers()
        await self.start()

    async def reload(self, text=None):
        """Have it read `config` again, or `text`, and give what it logged of that."""

        def outcomes():
            return [entry for entry in self.log if entry["event"] in ("reloaded", "reload_failed")]

        count = len(outcomes())
        self.config_path.write_text(text) if text else self.write_config()
        self.process.send_signal(signal.SIGHUP)
        return (await until(lambda: outcomes()[count:]))[0]

    async def metrics(self):
        """By name, with the values of any labels after it: `name/a/b`."""
        families = text_string_to_metric_families((await self.get("/metrics", who=None))["bytes"].decode())
        samples = [sample for family in families for sample in family.samples]
        return {"/".join([one.name.removeprefix("ldp_gateway_"), *one.labels.values()]): one.value for one in samples}

    async def call(self, method, path, body=None, *, who="alice", wait=None, headers=None, data=None):
        headers = {**({"Authorization": f"Bearer {who}-token"} if who else {}), **(headers or {})}
        if wait is not None:
            headers["Prefer"] = f"wait={wait}"
        async with self.http.request(
            method, URL(self.url + path, encoded=True), json=body, data=data, headers=headers
        ) as response:
            data = await response.read()
            reply = Reply(json.loads(data) if "json" in response.content_type else {"bytes": data})
            reply.status, reply.headers = response.status, response.headers
            return reply

    async def get(self, path, **options):
        return await self.call("GET", path, **options)

    async def post(self, path, body=None, **options):
        return await self.call("POST", path, body, **options)

    async def submit(self, input, skill="work", wait=0, who="alice", **fields):
        return await self.post("/v1/tasks", {"skill": skill, "input": input, **fields}, wait=wait, who=who)

    async def run(self, input, skill="work", **fields):
        task = await self.submit(input, skill, wait=60, **fields)
        assert task.get("ended_at"), task
        return task

    async def ended(self, task):
        return await self.get(f"/v1/tasks/{task['id']}", wait=60, who=task["caller"])

    async def reaches(self, task, state):
        async def reached():
            return (await self.get(f"/v1/tasks/{task['id']}"))["state"] == state

        await until(reached)

    async def waits(self, task, reason):
        async def said():
            found = await self.get(f"/v1/tasks/{task['id']}", who=task["caller"])
            return found["waiting_for"] == reason and found

        return await until(said)

    async def events(self, session, *kinds):
        found, cursor = [], "0"
        while cursor:
            page = await self.get(f"/v1/sessions/{session}/events?cursor={cursor}", who="root")
            found, cursor = found + page["items"], page["next"]
        assert [event["seq"] for event in found] == list(range(1, len(found) + 1))
        return [event for event in found if not kinds or event["kind"] in kinds]

    async def said(self, session, text):
        """Whether the session's stored text holds `text`."""
        return text in "".join(event["data"]["text"] for event in await self.events(session, "text"))

    async def question(self):
        """Wait for an open question."""

        async def listed():
            return (await self.get("/v1/questions?state=open", who="root"))["items"]

        return (await until(listed))[0]

    async def answer(self, question, who="root", **answer):
        return await self.post(f"/v1/questions/{question['id']}/answer", answer, who=who)

    async def session(self, of):
        return await self.get(f"/v1/sessions/{of.get('session') or of['id']}")

    def keep_port(self):
        """Have later starts listen where this one does."""
        self.config["gateway"]["listen"] = self.url.removeprefix("http://")

    async def delegate(self, index=0):
        return (await self.get("/v1/delegates", who="root"))["items"][index]

    def ldp(self, who="alice"):
        return LdpCaller(self, who)


class LdpCaller:
    def __init__(self, gateway, who):
        self.gateway = gateway
        self.sender, self.secret = f"ldp:delegate:{who}", f"{who}-secret"
        self.session = ""

    def envelope(self, kind, fields=None, **body):
        return wire.envelope(
            {"type": kind, **body}, self.secret, self.sender, **{"session_id": self.session, **(fields or {})}
        )

    async def post(self, message, wait=None):
        """The reply's body, or the problem."""
        reply = await self.gateway.post("/ldp/messages", message, who=None, wait=wait)
        if reply.status != 200:
            return reply
        wire.assert_rust_can_parse(reply)
        assert reply.get("signature") == (wire.signature(reply, self.secret) if "signature" in message else None)
        return Reply(reply["body"])

    async def send(self, kind, fields=None, wait=None, **body):
        return await self.post(self.envelope(kind, fields, **body), wait)

    async def propose(self, session_id=None, **config):
        return await self.send("SESSION_PROPOSE", {"session_id": session_id or str(uuid4())}, config=config)

    async def open(self, **config):
        self.session = (await self.propose(preferred_payload_modes=["semantic_frame", "text"], **config))["session_id"]
        return self

    async def submit(self, input, task_id=None, skill="work", wait=None, **fields):
        return await self.send("TASK_SUBMIT", fields, wait, task_id=task_id or str(uuid4()), skill=skill, input=input)

    async def poll(self, task_id, wait=None):
        return await self.send("TASK_UPDATE", {"session_id": ""}, wait, task_id=task_id, progress=None)
