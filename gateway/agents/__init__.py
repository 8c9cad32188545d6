"""What is known about each real agent."""
