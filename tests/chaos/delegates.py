"""The delegates' side: they write down what they do, before the gateway can hear of it."""

import asyncio
import textwrap
import time
from collections import defaultdict
from uuid import uuid4

from tests.support.delegate import FakeDelegate, failed, result, update

LDP_PLANS = ("answer", "answer", "answer", "be_polled", "be_polled", "fail", "hang_up", "refuse_once")
AGENT_PLANS = {
    "talk": "for n in range(5): say(f'{n} '); sleep(secs / 5)",
    "ask": """
        options = [{'optionId': kind, 'name': kind, 'kind': kind + '_once'} for kind in ('allow', 'reject')]
        asked = call('session/request_permission', toolCall={'toolCallId': id, 'title': id}, options=options)
        note('told', asked['result']['outcome'].get('optionId', 'reject'))
        update('tool_call_update', toolCallId=id, status='completed')
    """,
    "die": "say('dying'); sleep(secs); note('failed', 'AGENT_EXITED'); os.kill(os.getpid(), 9)",
    "detach": """
        command = [sys.executable, '-S', '-c', 'import time; time.sleep(3600)']
        note('started', subprocess.Popen(command, start_new_session=True, stdin=-3, stdout=-3, stderr=-3).pid)
    """,
    "write": """
        try:
            with open(id + '.txt', 'a') as file:
                file.write(id + '\\n')
        except OSError:
            note('failed', 'AGENT_FAILED')
            fail(-32603, 'no room')
    """,
}
_PROMPT = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))  # the gateway's limit is inherited, and the ledger must not fill
id, secs = {id!r}, {secs}
def note(fact, value):
    with open({ledger!r}, 'a') as ledger:
        ledger.write(f'{{time.time()}} {{id}} {{fact}} {{value}}\\n')
def say(text, send=say):
    note('said', text.encode().hex())
    send(text)
note('began', 'agent')
note('started', os.getpid())
{plan}
note('finished', proof := uuid4().hex)
say(proof)
"""


class Ledger:
    """Lines of `TIME TASK FACT VALUE`. A task that is finished gets a random proof, which its output must end with."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, id, fact, value):
        with self.path.open("a") as file:
            file.write(f"{time.time()} {id} {fact} {value}\n")

    def lines(self):
        return [line.split() for line in self.path.read_text().splitlines()]

    def facts(self):
        """The values, by task and fact."""
        found = defaultdict(lambda: defaultdict(list))
        for _, id, fact, value in self.lines():
            found[id][fact].append(value)
        return found

    def prompt(self, id, plan, secs):
        """A prompt for the scripted agent."""
        return _PROMPT.format(id=id, secs=secs, ledger=str(self.path), plan=textwrap.dedent(AGENT_PLANS[plan]))


class LedgerDelegate(FakeDelegate):
    """It runs whatever it is sent, even a task id that it knows, and goes on when its caller leaves."""

    def __init__(self, ledger):
        super().__init__(skills=["relay"])
        self.on = {"TASK_SUBMIT": self._submit, "TASK_UPDATE": self._poll}
        self._ledger = ledger
        self._work = {}
        self._refused = set()

    def cut_connections(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _submit(self, message):
        order, transport = message["body"]["input"], self.last_request.transport
        self.received.clear()
        if message["session_id"] not in self.sessions:
            return failed(message, "SESSION_NOT_FOUND")
        if order["plan"] == "refuse_once" and order["id"] not in self._refused:
            self._refused.add(order["id"])
            return failed(message, "RATE_LIMITED")
        self._ledger.note(order["id"], "began", "ldp")
        work = self._work[message["body"]["task_id"]] = asyncio.create_task(self._do(message, **order))
        if order["plan"] == "be_polled":
            return update(message)
        if order["plan"] == "hang_up" and transport:
            transport.abort()
        return await asyncio.shield(work)

    def _poll(self, message):
        work = self._work[message["body"]["task_id"]]
        return work.result() if work.done() else update(message)

    async def _do(self, message, id, plan, secs):
        await asyncio.sleep(secs)
        if plan == "fail":
            self._ledger.note(id, "failed", "OUT_OF_LUCK")
            return failed(message, "OUT_OF_LUCK")
        self._ledger.note(id, "finished", proof := uuid4().hex)
        return result(message, {"text": proof})
