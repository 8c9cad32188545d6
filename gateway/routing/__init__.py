"""Scoring delegates and judging contracts. Nothing here waits."""
