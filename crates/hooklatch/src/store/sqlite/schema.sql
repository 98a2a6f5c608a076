-- What formats 1 and 2 share; `format_2.sql` has the rest. Times are milliseconds on the store's clock.

CREATE TABLE meta (
    clock        INTEGER NOT NULL, -- the time of the last write
    clock_offset INTEGER NOT NULL, -- added to the system's time; grows when that is set back
    next_event   INTEGER NOT NULL, -- ids are never reused, because `keys` refers to them
    step         INTEGER NOT NULL, -- the merge of `key_log` into `keys`: steps so far,
    step_credit  INTEGER NOT NULL, -- new keys until the next one,
    stepped_at   INTEGER NOT NULL  -- and when it last ran
) STRICT;
INSERT INTO meta VALUES (0, 0, 1, 0, 0, 0);

CREATE TABLE endpoints (
    id      INTEGER PRIMARY KEY,
    name    TEXT NOT NULL UNIQUE,
    waiting INTEGER NOT NULL DEFAULT 0,
    running INTEGER NOT NULL DEFAULT 0,
    dead    INTEGER NOT NULL DEFAULT 0,
    done    INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE events (
    id       INTEGER PRIMARY KEY,
    endpoint INTEGER NOT NULL,
    key      BLOB NOT NULL,
    state    INTEGER NOT NULL, -- 0 waiting, 1 running, 2 dead
    due      INTEGER NOT NULL, -- for a waiting event, see `order.rs`
    lease    INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    lapses   INTEGER NOT NULL,
    accepted INTEGER NOT NULL,
    reason   TEXT
) STRICT;
CREATE INDEX events_by_due ON events (endpoint, state, due, key);
CREATE INDEX waiting_by_age ON events (endpoint, accepted) WHERE state = 0;

-- Apart from `events`, so that a change of state does not rewrite the body.
CREATE TABLE payloads (
    id   INTEGER PRIMARY KEY,
    head BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE keys (
    key     BLOB PRIMARY KEY,
    expires INTEGER NOT NULL,
    event   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One row for each commit. An entry is a key and its expiry (big-endian), 24 bytes in all, and
-- the entries belong to consecutive events. `keys.rs` explains those with a negative expiry.
CREATE TABLE key_log (
    first_event INTEGER PRIMARY KEY,
    step        INTEGER NOT NULL,
    entries     BLOB NOT NULL
) STRICT;
