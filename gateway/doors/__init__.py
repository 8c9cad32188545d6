"""The ways in. Each translates its protocol to the verbs of `core`, and decides nothing else."""
