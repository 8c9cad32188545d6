"""Delegate settings for the test agents."""

import json
import sys
from pathlib import Path

from tests.support.waiting import alive

HERE = Path(__file__).parent


class ScriptedAgent:
    command = (sys.executable, "-I", "-S", str(HERE / "scripted_agent.py"))

    def __init__(self, folder):
        self._ledger = folder / "ledger.jsonl"
        self._ledger.touch()

    def settings(self, env=None, **more):
        env = {"LEDGER": str(self._ledger), **(env or {})}
        return {"command": self.command, "skills": ["work"], "mode_warning": False, "settle_secs": 0, "env": env} | more

    def got(self, method):
        lines = self._ledger.read_text().split("\n")[:-1]
        return [message for message in map(json.loads, lines) if message.get("method") == method]

    def prompts(self):
        return [message["params"]["prompt"][-1]["text"] for message in self.got("session/prompt")]

    def blocks(self):
        """Of its last prompt."""
        return self.got("session/prompt")[-1]["params"]["prompt"]

    def pids(self):
        return [message["pid"] for message in self.got("initialize")]

    def living(self):
        return [pid for pid in self.pids() if alive(pid)]


def sdk_agent(**more):
    return {"command": [sys.executable, str(HERE / "sdk_agent.py")], "skills": ["work"], "mode": "careful", **more}
