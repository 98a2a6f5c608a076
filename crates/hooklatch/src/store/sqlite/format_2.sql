-- What format 2 adds. It reads the rows of format 1 as they are, so an upgrade takes no longer on a
-- large file. `order.rs` explains lanes, turns and parking.

CREATE TABLE upgrades (from_format INTEGER NOT NULL, at INTEGER NOT NULL) STRICT;

-- For each event that has a tenant or an entity.
CREATE TABLE scopes (
    id      INTEGER PRIMARY KEY,
    tenant  INTEGER NOT NULL,
    entity  BLOB,
    time    INTEGER,
    expires INTEGER NOT NULL
) STRICT;

-- The last turn of each lane that has a ready event.
CREATE TABLE lanes (
    endpoint INTEGER NOT NULL,
    lane     INTEGER NOT NULL,
    turn     INTEGER NOT NULL,
    PRIMARY KEY (endpoint, lane)
) STRICT, WITHOUT ROWID;
CREATE INDEX lanes_by_turn ON lanes (endpoint, turn);

-- The entities that are held. Their latest times are in `keys`: see `keys.rs`.
CREATE TABLE holds (entity BLOB PRIMARY KEY, has_parked INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE parked (
    entity BLOB NOT NULL,
    id     INTEGER NOT NULL,
    PRIMARY KEY (entity, id)
) STRICT, WITHOUT ROWID;
