"""What was used, spent, done and learnt."""
