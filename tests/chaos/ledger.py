"""What the delegates, agents and commands write down, before the gateway can hear of it."""

import time
from collections import defaultdict


class Ledger:
    """Lines of `NAME FACT VALUE TIME`. A task that is finished gets a random proof, which its output must end with."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, name, fact, value):
        with self.path.open("a") as file:
            file.write(f"{name} {fact} {value} {time.time()}\n")

    def facts(self):
        """The values, by name and fact."""
        found = defaultdict(no_facts)
        for name, fact, value, *_ in map(str.split, self.path.read_text().splitlines()):
            found[name][fact].append(value)
        return found


def no_facts():
    return defaultdict(list)
