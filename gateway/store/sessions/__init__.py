"""Sessions: their records, logs, conversations and merges."""
