"""Mixed work through kills and other faults, judged by a ledger that the gateway never touches.

    python -m tests.chaos --kills 200 --seed 1

The seed fixes the faults and each client's choices. The machine decides how they interleave.
"""
