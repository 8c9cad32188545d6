-- Tells a session from the others that have had its id. It is empty for those that are older than this format.
ALTER TABLE sessions ADD COLUMN incarnation TEXT NOT NULL DEFAULT '';

-- 1 while an unheld task waits for a node that is away. Claims pass it over until it is due, or the nodes change.
ALTER TABLE tasks ADD COLUMN parked INTEGER;
DROP INDEX tasks_unheld;
CREATE INDEX tasks_unheld ON tasks (number) WHERE holder = '' AND parked IS NULL;
CREATE INDEX tasks_parked ON tasks (due_at) WHERE parked IS NOT NULL;
CREATE INDEX tasks_parked_in_lane ON tasks (lane, number) WHERE parked IS NOT NULL;
