-- Times are seconds since the epoch. A `record` is the JSON of a model type, less its payloads.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE sessions (
    number        INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    caller        TEXT NOT NULL,
    state         TEXT NOT NULL,
    closed_reason TEXT,
    head          INTEGER NOT NULL DEFAULT 0,
    idle_secs     REAL NOT NULL,
    active_at     REAL NOT NULL,
    -- When the sweep next looks at it. Tasks only move `active_at`, which no index has to follow.
    check_at      REAL NOT NULL,
    record        BLOB NOT NULL
);
CREATE INDEX sessions_to_check ON sessions (check_at) WHERE state = 'open';

CREATE TABLE tasks (
    number   INTEGER PRIMARY KEY,
    caller   TEXT NOT NULL,
    id       TEXT NOT NULL,
    session  TEXT NOT NULL,
    state    TEXT NOT NULL,
    delegate TEXT NOT NULL,
    lane     TEXT,
    holder   TEXT,              -- the node's run that may write it; NULL once it has ended
    attempt  INTEGER NOT NULL,
    record   BLOB NOT NULL,
    input    BLOB NOT NULL,
    output   BLOB,              -- the partial output, if it did not complete
    UNIQUE (caller, id)
);
CREATE INDEX tasks_of_caller ON tasks (caller, number);
CREATE INDEX tasks_of_session ON tasks (session, number);
CREATE INDEX tasks_unfinished ON tasks (session) WHERE holder IS NOT NULL;
CREATE UNIQUE INDEX one_task_per_lane ON tasks (lane) WHERE state = 'running' AND lane IS NOT NULL;

CREATE TABLE events (
    session TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    task    TEXT,
    at      REAL NOT NULL,
    data    BLOB NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE conversations (
    scope    TEXT NOT NULL,
    delegate TEXT NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (scope, delegate)
);
