-- Stored format 1. Every later release must open this file as it is.
CREATE TABLE txlock_leases (
	lock_key    TEXT NOT NULL PRIMARY KEY,
	name        TEXT NOT NULL DEFAULT '',
	token_hash  TEXT NOT NULL DEFAULT '',
	fence       INTEGER NOT NULL DEFAULT 0,
	acquired_at INTEGER NOT NULL DEFAULT 0,
	expires_at  INTEGER NOT NULL DEFAULT 0,
	next_run_at INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO txlock_leases (lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at) VALUES
	('floor', '', '', 500, 0, 0, 0),
	('7440995589958059143', 'nightly-report', '9601e07165acdd5c96194c431634656640ddd7b2b3286553fa3c91ab59a45e47', 7, 1577836800000, 7258118400000, 0),
	('1,2', '1,2', '9601e07165acdd5c96194c431634656640ddd7b2b3286553fa3c91ab59a45e47', 900, 1577836800000, 1609459200000, 0),
	('42', '42', '', 3, 1577836800000, 1609459200000, 7258118400000);
