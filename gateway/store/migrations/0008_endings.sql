-- By the store's clock, so that all nodes' endings are in one order. NULL for a task that ended before this format.
ALTER TABLE tasks ADD COLUMN ended_at REAL;
CREATE INDEX tasks_ended ON tasks (caller, ended_at) WHERE ended_at IS NOT NULL;
