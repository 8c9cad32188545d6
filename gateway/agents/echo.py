"""The bundled agent that says back what it is told."""

import sys
from pathlib import Path

from gateway.agents.agent import Agent


class Echo(Agent):
    name = "echo"
    command = (sys.executable, "-I", "-S", str(Path(__file__).with_name("echo_program.py")))
    reported_name = "ldp-gateway-echo"
    settle_secs = 0
