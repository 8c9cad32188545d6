"""What the config means for a sandbox: what it is shown, what it keeps, and where it may connect."""
