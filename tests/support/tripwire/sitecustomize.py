"""With this folder as its PYTHONPATH, a gateway kills itself at an exact step.

TRIPWIRE is "before" or "after", then MODULE:CLASS.METHOD, and optionally how the call's last argument must begin.
"""

import importlib
import os
import signal

when, target, *prefix = os.environ["TRIPWIRE"].split()
module, _, path = target.partition(":")
owner, method = getattr(importlib.import_module(module), path.split(".")[0]), path.split(".")[1]
original = getattr(owner, method)


def tripping(*arguments, **named):
    trips = not prefix or str(arguments[-1]).startswith(prefix[0])
    result = None if trips and when == "before" else original(*arguments, **named)
    if trips:
        os.kill(os.getpid(), signal.SIGKILL)
    return result


setattr(owner, method, tripping)
