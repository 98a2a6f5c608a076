-- Times are milliseconds on the store's clock. Names and reasons are bytea, because text cannot hold NUL.

CREATE TABLE meta (format integer PRIMARY KEY);

-- Unfinished events and dead letters.
CREATE TABLE events (
    key         bytea PRIMARY KEY CHECK (octet_length(key) = 16),
    endpoint    bytea NOT NULL,
    state       smallint NOT NULL CHECK (state BETWEEN 0 AND 2), -- waiting, running, dead
    due         bigint NOT NULL,
    lease       bigint NOT NULL, -- 0 unless it is running
    attempts    bigint NOT NULL,
    lapses      bigint NOT NULL,
    accepted    bigint NOT NULL,
    is_finished boolean NOT NULL DEFAULT false, -- set by finish(), in the handler's transaction
    reason      bytea,
    head        bytea NOT NULL,
    body        bytea NOT NULL
) WITH (vacuum_truncate = false); -- truncating takes a lock that would stall acks

-- Most bodies are deleted within a second, so compressing them would be wasted.
ALTER TABLE events ALTER body SET STORAGE EXTERNAL;

-- One index for each state, so that a lookup by key can use none of them by mistake.
CREATE INDEX events_waiting ON events (endpoint, due, key) WHERE state = 0;
CREATE INDEX events_running ON events (endpoint, due, key) WHERE state = 1;
CREATE INDEX events_dead ON events (endpoint, due, key) WHERE state = 2;
CREATE INDEX events_waiting_by_age ON events (endpoint, accepted) WHERE state = 0;

CREATE TABLE keys (
    key      bytea PRIMARY KEY,
    endpoint bytea NOT NULL,
    expires  bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX keys_by_expiry ON keys (endpoint, expires);

-- Each commit adds to one of its endpoint's tallies that no other has locked, so no row is hot. An
-- endpoint's counts are their sums, and the store's clock is their latest.
--
-- Until a vacuum, the start of each index is full of deleted rows. So a tally also has floors: no
-- live row that was written with it sorts lower. A scan starts at the lowest floor, and so skips
-- those rows even while an old transaction holds vacuum back. NULL means that there is no such row.
CREATE TABLE tallies (
    id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    endpoint      bytea NOT NULL,
    waiting       bigint NOT NULL DEFAULT 0,
    running       bigint NOT NULL DEFAULT 0,
    dead          bigint NOT NULL DEFAULT 0,
    done          bigint NOT NULL DEFAULT 0,
    accepted      bigint NOT NULL DEFAULT 0,
    waiting_floor bigint, -- of due
    running_floor bigint, -- of due
    age_floor     bigint, -- of accepted, among waiting events
    key_floor     bigint, -- of expires
    clock         bigint NOT NULL DEFAULT 0,
    clock_offset  bigint NOT NULL DEFAULT 0
) WITH (vacuum_truncate = false);
