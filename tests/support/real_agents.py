"""Real agents, each in a network namespace that has only loopback and the fake model.

Run as a script inside the namespace, this starts the model and then becomes the agent.
`LDP_TEST_ALL_AGENTS=1` adds the three that are too slow for CI.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

PORT = 18080  # always free, as the namespace is the agent's own
ORIGIN = f"http://127.0.0.1:{PORT}"
URL = f"{ORIGIN}/v1"
INSTALLED = Path(os.environ.get("LDP_TEST_AGENTS") or Path(__file__).parents[2] / ".agents")
UNSHARE = ["/usr/bin/unshare", "-n" if os.geteuid() == 0 else "-rn"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

COMMANDS = {
    "codex": [".bin/codex-acp"],
    "qwen": [".bin/qwen", "--acp"],
    "claude": [".bin/claude-agent-acp"],
    "gemini": [".bin/gemini", "--acp", "--model", "gemini-2.5-pro"],
    "opencode": ["opencode-linux-x64/bin/opencode", "acp"],
}
OPTED_IN = ["claude", "gemini", "opencode"] if os.environ.get("LDP_TEST_ALL_AGENTS") else []
NAMES = ["codex", "qwen", *OPTED_IN]

_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": URL, "apiKey": "dummy"},
    "models": {"m": {"limit": {"context": 128000, "output": 4096}, "cost": {"input": 1, "output": 10}}},
}
_OPENCODE = {"autoupdate": False, "share": "disabled", "model": "fake/m", "enabled_providers": ["fake"]}
ENVIRONMENTS = {
    "codex": {"FAKE_KEY": "dummy"},
    "qwen": {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": URL, "OPENAI_MODEL": "fake"},
    "claude": {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": ORIGIN, "ANTHROPIC_MODEL": "fake"}
    | dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"), "1"),
    "gemini": {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": ORIGIN, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
    "opencode": {"OPENCODE_CONFIG_CONTENT": json.dumps(_OPENCODE | {"provider": {"fake": _OPENCODE_PROVIDER}})}
    | {f"OPENCODE_DISABLE_{part}": "1" for part in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")}
    | {"npm_config_offline": "true"},
}

_QUIET = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "telemetry": {"enabled": False},
    "privacy": {"usageStatisticsEnabled": False},
}
FILES = {
    ".codex/config.toml": f"""
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        model = "fake"
        model_provider = "fake"
        approval_policy = "on-request"
        sandbox_mode = "read-only"
        model_providers.fake = {{ name = "fake", base_url = "{URL}", env_key = "FAKE_KEY", wire_api = "responses" }}
    """,
    ".qwen/settings.json": json.dumps(_QUIET | {"security": {"auth": {"selectedType": "openai"}}}),
    ".gemini/settings.json": json.dumps(_QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}}),
}


def why_unavailable():
    if not all((INSTALLED / "node_modules" / COMMANDS[name][0]).exists() for name in NAMES):
        return "real agents are not installed; run .ci/install-agents"
    if not Path(UNSHARE[0]).exists() or subprocess.run([*UNSHARE, "true"]).returncode:
        return "real agents need a network namespace, and `unshare` cannot make one here"
    return None


def real_agent(name, home, **more):
    for path, text in FILES.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    program, *arguments = COMMANDS[name]
    env = {"HOME": str(home), "PATH": f"{INSTALLED}/node/bin:{SYSTEM_PATH}", **ENVIRONMENTS[name]}
    command = [*UNSHARE, sys.executable, "-I", __file__, str(INSTALLED / "node_modules" / program), *arguments]
    return {"command": command, "skills": ["work"], "env": env, **more}


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    model = [sys.executable, "-I", Path(__file__).with_name("fake_model.py"), "--port", str(PORT)]
    subprocess.Popen(model, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout.readline()
    os.execv(sys.argv[1], sys.argv[1:])
