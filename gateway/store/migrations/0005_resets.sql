CREATE INDEX events_resets ON events (session, seq) WHERE kind IN ('reverted', 'updated');
