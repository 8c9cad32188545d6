"""The HTTP doors. They translate to the verbs of `core` and decide nothing else."""
