"""What the scripted agent and the project's commands do. Each step goes into the ledger first."""

import textwrap
from pathlib import Path

from tests.support.agents import ScriptedAgent

_PLANS = {
    "talk": "for n in range(5): say(f'{n} '); sleep(secs / 5)",
    "ask": """
        options = [{'optionId': kind, 'name': kind, 'kind': kind + '_once'} for kind in ('allow', 'reject')]
        asked = call('session/request_permission', toolCall={'toolCallId': id, 'title': id}, options=options)
        note('told', asked['result']['outcome'].get('optionId', 'reject'))
        update('tool_call_update', toolCallId=id, status='completed')
    """,
    "fetch": """
        import socket
        host, port = os.environ['HTTP_PROXY'].removeprefix('http://').split(':')
        with socket.create_connection((host, int(port))) as proxy:
            proxy.sendall(f'GET http://{id}.invalid/ HTTP/1.1\\r\\nHost: {id}.invalid\\r\\n\\r\\n'.encode())
            note('fetched', proxy.makefile().readline()[9:12] or 'nothing')
    """,
    "die": "say('dying'); sleep(secs); note('failed', 'AGENT_EXITED'); os.kill(os.getpid(), 9)",
    "detach": """
        command = [sys.executable, '-S', '-c', 'import time; time.sleep(3600)']
        subprocess.Popen(command, start_new_session=True, stdin=-3, stdout=-3, stderr=-3)
    """,
    "write": "put(id + '.txt', id)",
    "pass_checks": "put('task', id); sleep(secs)",
    "need_repair": "put('task', id); put('flaw', id); sleep(secs)",
}
_TOOLS = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))  # the gateway's limit is inherited, and the ledger must not fill
def note(fact, value):
    with open(os.environ['CHAOS_LEDGER'], 'a') as ledger:
        ledger.write(f'{id} {fact} {value} {time.time()}\\n')
def say(text, fact='said', send=say):
    note(fact, text.encode().hex())
    send(text)
def put(name, line):
    try:
        with open(name, 'a') as file:
            file.write(line + '\\n')
    except OSError:
        note('failed', 'AGENT_FAILED')
        fail(-32603, 'no room')
def note_agent():
    note('agent', f"{os.getpid()}@{open('/proc/self/stat').read().rpartition(')')[2].split()[19]}")
"""
_ON_PROMPT = """
if 'did not pass its checks' in context + prompt:
    id = open('task').read().strip()
    note_agent()
    note('repaired', 'agent')
    os.remove('flaw')
    note('finished', proof := uuid4().hex)
    say(proof, 'said_in_repair')
else:
    names, plan = prompt.split('\\n', 1)
    exec(names)
    note_agent()
    note('began', 'agent')
    note('network', os.readlink('/proc/self/ns/net'))
    state['turn'] = id
    exec(plan)
    state['turn'] = None
    note('finished', proof := uuid4().hex)
    say(proof)
"""
_ON_STEERING = """
exec(prompt.split('\\n')[0])
if turn := state.get('turn'):
    note('began', 'steer')
    note('joined', turn)
sleep(secs)
end(outcome='injected' if turn else 'promptRequired')
"""


def prompt(id, plan, secs=0):
    """Candidates get the same prompt, so in an `id` the word AGENT stands for the delegate's name."""
    return f"id, secs = {id!r}.replace('AGENT', os.environ['NAME']), {secs}\n{textwrap.dedent(_PLANS[plan])}"


def delegates(folder, ledger, next_proxy):
    """The agent twice: "bare", and "boxed" in a sandbox. No DNS query is sent for the hosts that it asks for."""
    agent = ScriptedAgent(folder)
    env = {"LEDGER": "/dev/null", "CHAOS_LEDGER": str(ledger.path), "OFFERS": "load steering"}
    env |= {"ON_PROMPT": _TOOLS + _ON_PROMPT, "ON_STEERING": _TOOLS + _ON_STEERING}
    way_out = {"NAME": "boxed", "HTTP_PROXY": next_proxy, "RES_OPTIONS": "attempts:0"}
    boxed = agent.settings(env | way_out, sandbox={"write": [str(ledger.path)]})
    return {"bare": agent.settings(env | {"NAME": "bare"}), "boxed": boxed}


def commands(ledger):
    """The project's check, and what it runs after a push."""
    note = f"ulimit -f unlimited; note() {{ echo $* >> '{ledger.path}'; }}"
    check = "read id < task; sleep 0.1; [ ! -e flaw ]; status=$?; note $id checked $status; exit $status"
    return {"checks": {"test": f"{note}; {check}"}, "after_push": f"{note}; note $LDP_BRANCH announced $LDP_COMMIT"}


def mark_of(pid):
    """As an agent notes itself. In a sandbox it has another pid than here, and not a unique one."""
    [inside] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("NSpid")]
    return f"{inside.split()[-1]}@{Path(f'/proc/{pid}/stat').read_text().rpartition(')')[2].split()[19]}"
