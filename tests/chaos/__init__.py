"""Mixed work through kills and other faults, judged by a ledger that the gateway never touches.

    python -m tests.chaos --kills 1000 --seed 1
    python -m tests.chaos --kills 200 --nodes 3

The seed fixes the faults and each client's choices. The machine decides how they interleave.
SIGTERM ends the faults early, and what has happened by then is judged.
"""
