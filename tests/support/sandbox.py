"""A gateway with the scripted agent twice: "boxed" is in a sandbox, and "bare" shows what that has stopped."""

import json
import textwrap

from tests.support.repository import add_tools
from tests.support.sessions import open_session

IDENTITY = "[user]\nname = Ada\nemail = ada@example.test\n"
HELPERS = """
import glob, socket, urllib.error, urllib.request
def can(action, *arguments):
    try:
        action(*arguments)
        return True
    except OSError:
        return False
def read(path):
    try:
        with open(path, 'rb') as file:
            return file.read().decode('latin-1')
    except OSError:
        return ''
def put(path, text='planted'):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    with open(path, 'w') as file:
        file.write(text)
def sh(command):
    ran = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return [ran.returncode, (ran.stdout + ran.stderr).strip()]
def ok(command):
    status, said = sh(command)
    if status:
        raise RuntimeError(said)
    return said
def get(url):
    import http.client
    proxy = http.client.HTTPConnection(os.environ['HTTP_PROXY'].removeprefix('http://'))
    proxy.request('GET', url)
    return [(reply := proxy.getresponse()).status, reply.read().decode()]
"""


def program(script):
    """A prompt that says the value of its last line."""
    *steps, last = textwrap.dedent(script).strip().splitlines()
    body = textwrap.indent("\n".join([*steps, f"say(json.dumps(({last})))"]), "    ")
    return f"{HELPERS}\ntry:\n{body}\nexcept Exception as error:\n    fail(-32603, repr(error))"


def confined(agent, sandbox=None, /, **more):
    """Its ledger is all that it needs beyond the usual."""
    settings, sandbox = agent.settings(**more), dict(sandbox or {})
    return settings | {"sandbox": sandbox | {"write": [settings["env"]["LEDGER"], *sandbox.get("write", ())]}}


def equip(gateway):
    add_tools(gateway.folder)
    (gateway.folder / ".gitconfig").write_text(IDENTITY)
    return gateway


def value_of(task):
    assert task["state"] == "completed", task["error"]
    return json.loads(task["output"]["text"])


class Desk:
    """One session of such a gateway."""

    def __init__(self, gateway, session):
        self.gateway, self.session = gateway, session
        self.url, self.path = f"/v1/sessions/{session['id']}", session["workspace"]["path"]

    @classmethod
    async def open(cls, gateway, **fields):
        return cls(gateway, (await open_session(gateway, **fields))[0])

    async def submit(self, script, delegate="boxed", **fields):
        who = self.session["caller"]
        return await self.gateway.submit(
            program(script), delegate=delegate, session=self.session["id"], who=who, **fields
        )

    async def ended(self, script, delegate="boxed", **fields):
        return await self.gateway.ended(await self.submit(script, delegate, **fields))

    async def run(self, script, delegate="boxed", **fields):
        return value_of(await self.ended(script, delegate, **fields))

    def post(self, verb, **body):
        return self.gateway.post(f"{self.url}/{verb}", body, who=self.session["caller"])
