"""Worktrees, merges and the files in them. Everything here blocks, and so is called in a thread."""
