"""Workspaces as the verbs and the runner use them: their threads and locks, their stored steps, their commands."""
