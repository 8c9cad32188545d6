"""Real agents, each in a network namespace that has only loopback and the fake model.

Run as a script inside the namespace, this starts the model and then becomes the agent.
"""

import os
import subprocess
import sys
from pathlib import Path

PORT = 18080  # always free, as the namespace is the agent's own
URL = f"http://127.0.0.1:{PORT}/v1"
INSTALLED = Path(os.environ.get("LDP_TEST_AGENTS") or Path(__file__).parents[2] / ".agents")
UNSHARE = ["/usr/bin/unshare", "-n" if os.geteuid() == 0 else "-rn"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

COMMANDS = {"codex": ["codex-acp"], "qwen": ["qwen", "--acp"]}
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
    ".qwen/settings.json": """{
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "telemetry": {"enabled": false},
        "privacy": {"usageStatisticsEnabled": false},
        "security": {"auth": {"selectedType": "openai"}}
    }""",
}


def why_unavailable():
    if not (INSTALLED / "node_modules/.bin/codex-acp").exists():
        return "real agents are not installed; run .ci/install-agents"
    if not Path(UNSHARE[0]).exists() or subprocess.run([*UNSHARE, "true"]).returncode:
        return "real agents need a network namespace, and `unshare` cannot make one here"
    return None


def real_agent(name, home, **more):
    for path, text in FILES.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    program, *arguments = COMMANDS[name]
    env = {"HOME": str(home), "PATH": f"{INSTALLED}/node/bin:{SYSTEM_PATH}", "FAKE_KEY": "dummy"}
    env |= {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": URL, "OPENAI_MODEL": "fake"}
    command = [*UNSHARE, sys.executable, "-I", __file__, str(INSTALLED / "node_modules/.bin" / program), *arguments]
    return {"command": command, "skills": ["work"], "env": env, **more}


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    model = [sys.executable, "-I", Path(__file__).with_name("fake_model.py"), "--port", str(PORT)]
    subprocess.Popen(model, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout.readline()
    os.execv(sys.argv[1], sys.argv[1:])
