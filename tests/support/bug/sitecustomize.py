"""With this folder as its PYTHONPATH, a gateway's coroutine BUG (MODULE:CLASS.METHOD) raises once BUG_FILE exists."""

import importlib
import os

module, _, path = os.environ["BUG"].partition(":")
owner, method = getattr(importlib.import_module(module), path.split(".")[0]), path.split(".")[1]
original = getattr(owner, method)


async def buggy(*arguments, **named):
    try:
        os.remove(os.environ["BUG_FILE"])
    except FileNotFoundError:
        return await original(*arguments, **named)
    raise RuntimeError("planted")


setattr(owner, method, buggy)
