"""Replacing a running gateway with the code now installed, in the same process."""
