-- What a link needs to rejoin the task's acknowledged attempt. Only that link reads it.
ALTER TABLE tasks ADD COLUMN handle BLOB;
-- How far that link had read when the attempt's events were last committed.
ALTER TABLE tasks ADD COLUMN link_cursor INTEGER;
-- If the attempt runs on its node: the holder that stands in while that node is away, and for how long it may.
ALTER TABLE tasks ADD COLUMN kept_by TEXT;
ALTER TABLE tasks ADD COLUMN kept_secs REAL;
CREATE INDEX tasks_kept ON tasks (number) WHERE holder = kept_by;

-- An ended turn's thoughts, tool calls and plan, folded from its events.
ALTER TABLE tasks ADD COLUMN digest BLOB;

-- What an agent did after a task's end. Such an event is stored under that task, and served under none.
CREATE INDEX events_background ON events (session, task, seq) WHERE kind = 'background';

-- Set for a question that an agent asked after its task's end: the holder that waits for the answer.
ALTER TABLE questions ADD COLUMN holder TEXT;
