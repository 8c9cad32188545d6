"""The nouns, their events, their transitions and the error codes."""
