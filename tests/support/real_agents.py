"""Real agents, each in a network namespace that has only loopback and the fake model.

Run as a script inside the namespace, this starts the model and then becomes the command that it is given.
`LDP_TEST_ALL_AGENTS=1` adds the two that are too slow for CI.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

PORT = 18080  # always free, as the namespace is the agent's own
ORIGIN = f"http://127.0.0.1:{PORT}"
URL = f"{ORIGIN}/v1"
INSTALLED = Path(os.environ.get("LDP_TEST_AGENTS") or Path(__file__).parents[2] / ".agents")
UNSHARE = ["/usr/bin/unshare", "-n" if os.geteuid() == 0 else "-rn"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# For a PATH with no agent of this machine on it.
TOOLS = ["bash", "bwrap", "cat", "env", "git", "ls", "ps", "seq", "sh", "sleep", "touch", "uname", "which", "xargs"]

COMMANDS = {
    "codex": [".bin/codex-acp"],
    "qwen": [".bin/qwen", "--acp"],
    "claude": [".bin/claude-agent-acp"],
    "gemini": [".bin/gemini", "--acp"],
    "opencode": ["opencode-linux-x64/bin/opencode", "acp"],
}
OPTED_IN = ["gemini", "opencode"] if os.environ.get("LDP_TEST_ALL_AGENTS") else []
NAMES = ["codex", "qwen", "claude", *OPTED_IN]
QUICK = NAMES if OPTED_IN else ["codex", "claude"]  # for tests with several starts, which qwen is slow at
# Before a command line of the gateway's: runs it while one serves.
SERVING = (
    "/bin/sh",
    "-c",
    """: >log; "$0" serve 2>log &
    while kill -0 $!; do case $(cat log) in *ready*) break;; esac; sleep 0.1; done
    "$0" "$@"; status=$?; kill $!; wait; exit $status""",
)

_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": URL, "apiKey": "{env:OPENAI_API_KEY}"},
    "models": {"m": {"limit": {"context": 128000, "output": 4096}, "cost": {"input": 1, "output": 10}}},
}
_OPENCODE = {"autoupdate": False, "share": "disabled", "model": "fake/m", "enabled_providers": ["fake"]}
ENVIRONMENTS = {
    "codex": {"OPENAI_API_KEY": "dummy"},
    "qwen": {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": URL, "OPENAI_MODEL": "fake"},
    "claude": {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": ORIGIN, "ANTHROPIC_MODEL": "fake"}
    | dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"), "1"),
    "gemini": {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": ORIGIN, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    | {"GEMINI_MODEL": "gemini-2.5-pro"},
    "opencode": {"OPENCODE_CONFIG_CONTENT": json.dumps(_OPENCODE | {"provider": {"fake": _OPENCODE_PROVIDER}})}
    | {f"OPENCODE_DISABLE_{part}": "1" for part in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")}
    | {"OPENAI_API_KEY": "dummy"},
}

_QUIET = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "telemetry": {"enabled": False},
    "privacy": {"usageStatisticsEnabled": False},
}
FILES = {
    ".npmrc": f"registry=http://127.0.0.1:{PORT + 1}/",  # nothing listens there, as on a host with no way out
    ".codex/config.toml": f"""
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        model = "fake"
        openai_base_url = "{URL}"
        approval_policy = "on-request"
        sandbox_mode = "read-only"
    """,
    # Its memory would run the conversation's directives again after each turn.
    ".qwen/settings.json": json.dumps(
        _QUIET | {"security": {"auth": {"selectedType": "openai"}}, "memory": {"enableManagedAutoMemory": False}}
    ),
    ".gemini/settings.json": json.dumps(_QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}}),
}


def why_unavailable():
    if not all((INSTALLED / "node_modules" / COMMANDS[name][0]).exists() for name in NAMES):
        return "real agents are not installed; run .ci/install-agents"
    if not Path(UNSHARE[0]).exists() or subprocess.run([*UNSHARE, "true"]).returncode:
        return "real agents need a network namespace, and `unshare` cannot make one here"
    return None


def write_settings(home):
    for path, text in FILES.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)


def isolated(*command):
    return [*UNSHARE, sys.executable, "-I", __file__, *map(str, command)]


def real_agent(name, home, **more):
    write_settings(home)
    program, *arguments = COMMANDS[name]
    env = {"HOME": str(home), "PATH": f"{INSTALLED}/node/bin:{SYSTEM_PATH}", **ENVIRONMENTS[name]}
    command = isolated(INSTALLED / "node_modules" / program, *arguments)
    return {"command": command, "skills": ["work"], "env": env, **more}


def users_shell(name, home):
    """The environment of a user who has this agent and a key for it. Use it only with an `isolated` command."""
    write_settings(home)
    (programs := home / "bin").mkdir(exist_ok=True)
    agent = INSTALLED / "node_modules" / COMMANDS[name][0]
    tools = [shutil.which(tool, path=SYSTEM_PATH) for tool in TOOLS]
    for program in [agent, INSTALLED / "node/bin/node", *map(Path, filter(None, tools))]:
        if not (link := programs / program.name).exists():
            link.symlink_to(program)
    return {"HOME": str(home), "PATH": str(programs), "LANG": "C.UTF-8", **ENVIRONMENTS[name]}


def keeper_in(folder):
    """Of the one agent that has this working folder. A keeper is no child of the gateway."""
    inside = next(one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == str(folder))
    return next(one for one in (inside, *inside.parents()) if "gateway.processes.keeper" in " ".join(one.cmdline()))


async def run_isolated(*command, env):
    """Run a command, such as a whole gateway, beside the fake model. Gives its status, output and errors."""
    process = await asyncio.create_subprocess_exec(
        *isolated(*command), stdin=subprocess.DEVNULL, stdout=-1, stderr=-1, env=env, cwd=env["HOME"]
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
    return process.returncode, out.decode(), err.decode()


if __name__ == "__main__":
    subprocess.run([shutil.which("ip", path=SYSTEM_PATH), "link", "set", "lo", "up"], check=True)
    model = [sys.executable, "-I", Path(__file__).with_name("fake_model.py"), "--port", str(PORT), "--while-stdin"]
    started = subprocess.Popen(model, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    started.stdout.readline()
    os.set_inheritable(started.stdin.fileno(), True)  # the command holds it, so the model ends when that does
    os.execv(sys.argv[1], sys.argv[1:])
