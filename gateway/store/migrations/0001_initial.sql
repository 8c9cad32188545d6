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
    node          TEXT,         -- the one that has its workspace; '' if the store is not shared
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
    scope     TEXT,             -- of its conversation, if the delegate remembers one
    parent    TEXT,             -- the task whose agent made it
    holder    TEXT,             -- the node's run that may write it; '' until one claims it; NULL once it has ended
    due_at    REAL,             -- while it is unclaimed, when any node may see to it
    stop      BLOB,             -- the error with which its holder is to end it
    reserved  BLOB,             -- what it has spent so far, while it holds back some of its caller's budget
    attempt   INTEGER NOT NULL,
    record    BLOB NOT NULL,
    UNIQUE (caller, id)
);
CREATE INDEX tasks_of_caller ON tasks (caller, number);
CREATE INDEX tasks_of_session ON tasks (session, number);
CREATE INDEX tasks_unfinished ON tasks (session) WHERE holder IS NOT NULL;
CREATE INDEX tasks_unheld ON tasks (number) WHERE holder = '';
CREATE INDEX tasks_to_stop ON tasks (holder) WHERE stop IS NOT NULL AND holder IS NOT NULL;
CREATE INDEX tasks_ever_unheld ON tasks (caller) WHERE due_at IS NOT NULL AND holder IS NOT NULL;
CREATE INDEX tasks_in_lane ON tasks (lane, holder) WHERE lane IS NOT NULL AND holder IS NOT NULL;
CREATE INDEX tasks_reserving ON tasks (caller) WHERE reserved IS NOT NULL;
CREATE INDEX tasks_of_parent ON tasks (caller, parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX one_task_per_lane ON tasks (lane) WHERE state = 'running' AND lane IS NOT NULL;

CREATE TABLE events (
    session TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    task    TEXT,
    at      REAL NOT NULL,
    data    BLOB NOT NULL,
    payload BLOB,               -- on a task's first its input, and on its last its output, whole or partial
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
CREATE INDEX usage_of_session ON usage (session, at);
CREATE INDEX usage_of_caller ON usage (caller, at);

CREATE TABLE evidence (
    skill    TEXT NOT NULL,
    delegate TEXT NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (skill, delegate)
);

CREATE TABLE nodes (
    name       TEXT PRIMARY KEY,
    holder     TEXT UNIQUE,     -- NULL once it has left, or has been given up for dead
    seen_at    REAL NOT NULL,
    lease_secs REAL NOT NULL,
    record     BLOB NOT NULL
);

-- The one node that runs a conversation's tasks, for as long as it lives.
CREATE TABLE homes (
    scope    TEXT NOT NULL,
    delegate TEXT NOT NULL,
    node     TEXT NOT NULL,
    PRIMARY KEY (scope, delegate)
);

-- What one node asks of another.
CREATE TABLE errands (
    id      TEXT PRIMARY KEY,
    node    TEXT,               -- NULL once it has been taken
    due_at  REAL NOT NULL,
    request BLOB NOT NULL,
    reply   BLOB
);
CREATE INDEX errands_waiting ON errands (node) WHERE node IS NOT NULL;

-- What may be used only once: messages, and sign-in links.
CREATE TABLE marks (
    mark   BLOB PRIMARY KEY,
    due_at REAL NOT NULL
);
CREATE INDEX marks_due ON marks (due_at);

CREATE TABLE audit (
    number  INTEGER PRIMARY KEY,
    at      REAL NOT NULL,
    caller  TEXT NOT NULL,
    session TEXT NOT NULL,
    record  BLOB NOT NULL
);
CREATE INDEX audit_of_caller ON audit (caller, number);

-- What webhooks have yet to take.
CREATE TABLE notices (
    number  INTEGER PRIMARY KEY,
    webhook TEXT NOT NULL,
    id      TEXT NOT NULL,
    at      REAL NOT NULL,
    due_at  REAL NOT NULL,
    tries   INTEGER NOT NULL DEFAULT 0,
    body    BLOB NOT NULL
);
CREATE INDEX notices_due ON notices (webhook, due_at);

-- The tasks that ended in each minute.
CREATE TABLE activity (
    at        INTEGER NOT NULL,
    caller    TEXT NOT NULL,
    delegate  TEXT NOT NULL,
    completed INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    millis    REAL NOT NULL,    -- of those that completed
    tokens    REAL,
    cost_usd  REAL,
    PRIMARY KEY (at, caller, delegate)
);
