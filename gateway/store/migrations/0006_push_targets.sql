CREATE TABLE push_targets (
    number  INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    task    TEXT NOT NULL,
    id      TEXT NOT NULL,
    record  BLOB NOT NULL,
    UNIQUE (session, task, id)
);
