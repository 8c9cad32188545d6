-- The format that a node joined with. Release 0.1.0 reads the format only when it starts, and names none here, so one
-- that was paused or cut off during the migration cannot join again.
ALTER TABLE nodes ADD COLUMN format INTEGER
    CONSTRAINT upgrade_this_node_to_the_stores_format CHECK (holder IS NULL OR format IS NOT NULL);
