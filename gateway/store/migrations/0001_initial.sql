-- Times are seconds since the epoch. A `record` is the JSON of a model type, less its payloads.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE sessions (
    number        INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    caller        TEXT NOT NULL,
    project       TEXT,
    state         TEXT NOT NULL,
    closed_reason TEXT,
    head          INTEGER NOT NULL DEFAULT 0,
    idle_secs     REAL NOT NULL,
    active_at     REAL NOT NULL,
    -- When the sweep next looks at it. Tasks only move `active_at`, which no index has to follow.
    check_at      REAL NOT NULL,
    revision      INTEGER NOT NULL DEFAULT 0,
    iterations    INTEGER NOT NULL DEFAULT 0,
    merge_plan    BLOB,
    lineage       TEXT NOT NULL,
    facts         BLOB,
    record        BLOB NOT NULL
);
CREATE INDEX sessions_merging ON sessions (id) WHERE state = 'merging';
CREATE INDEX sessions_of_caller ON sessions (caller, number);
CREATE INDEX sessions_of_project ON sessions (project, number) WHERE project IS NOT NULL;
CREATE INDEX sessions_to_check ON sessions (check_at) WHERE state = 'open';

CREATE TABLE tasks (
    number    INTEGER PRIMARY KEY,
    caller    TEXT NOT NULL,
    id        TEXT NOT NULL,
    session   TEXT NOT NULL,
    state     TEXT NOT NULL,
    delegate  TEXT NOT NULL,
    frame     INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq  INTEGER,
    lane      TEXT,
    holder    TEXT,             -- the node's run that may write it; NULL once it has ended
    attempt   INTEGER NOT NULL,
    record    BLOB NOT NULL,
    input     BLOB NOT NULL,
    output    BLOB,             -- the partial output, if it did not complete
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
    frame    INTEGER NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (scope, delegate)
);

-- Points at each event that starts a frame.
CREATE TABLE frames (
    session TEXT NOT NULL,
    frame   INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (session, frame)
);

CREATE TABLE questions (
    number  INTEGER PRIMARY KEY,
    id      TEXT NOT NULL UNIQUE,
    caller  TEXT NOT NULL,
    session TEXT NOT NULL,
    task    TEXT NOT NULL,
    state   TEXT NOT NULL,
    record  BLOB NOT NULL
);
CREATE INDEX questions_of_session ON questions (session, number);
CREATE INDEX questions_by_state ON questions (state, number);

-- One row for each attempt that reported anything. NULL is unknown.
CREATE TABLE usage (
    caller        TEXT NOT NULL,
    session       TEXT NOT NULL,
    task          TEXT NOT NULL,
    delegate      TEXT NOT NULL,
    source        TEXT NOT NULL,
    model         TEXT,
    at            REAL NOT NULL,
    input_tokens  INTEGER,
    output_tokens INTEGER,
    cached_tokens INTEGER,
    total_tokens  INTEGER,
    cost_usd      REAL
);
CREATE INDEX usage_of_session ON usage (session);
CREATE INDEX usage_of_caller ON usage (caller, at);

CREATE TABLE evidence (
    skill    TEXT NOT NULL,
    delegate TEXT NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (skill, delegate)
);
