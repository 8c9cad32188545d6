CREATE TABLE attachments (
    session TEXT NOT NULL,
    task    TEXT NOT NULL,
    name    TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (session, task, name)
);

-- Allowances that are remembered. `sameness` is equal for requests that ask for the same thing.
CREATE TABLE approvals (
    number   INTEGER PRIMARY KEY,
    session  TEXT NOT NULL,
    sameness TEXT NOT NULL,
    id       TEXT NOT NULL,
    record   BLOB NOT NULL,
    UNIQUE (session, sameness)
);

-- What sessions can be found by. `session` is a session's number, and `task` that of the last task with the word.
CREATE TABLE words (
    session INTEGER NOT NULL,
    word    TEXT NOT NULL,
    task    INTEGER NOT NULL,
    PRIMARY KEY (session, word)
);
CREATE INDEX words_found ON words (word, session);

-- 1 until a task's input is in `words`, and then 2 until its output is.
ALTER TABLE tasks ADD COLUMN unindexed INTEGER;
CREATE INDEX tasks_unindexed ON tasks (number) WHERE unindexed IS NOT NULL;

-- The sessions up to this number have yet to be indexed.
INSERT INTO settings SELECT 'unindexed', '' || coalesce(max(number), 0) FROM sessions;
