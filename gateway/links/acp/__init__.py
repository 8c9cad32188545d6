"""ACP agents as delegates."""
