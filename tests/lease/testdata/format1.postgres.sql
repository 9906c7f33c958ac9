-- Stored format 1. Every later release must open this file as it is.
CREATE TABLE txlock_leases (
	lock_key    text COLLATE "C" PRIMARY KEY,
	name        text NOT NULL DEFAULT '',
	token_hash  text COLLATE "C" NOT NULL DEFAULT '',
	fence       bigint NOT NULL DEFAULT 0,
	acquired_at timestamptz NOT NULL DEFAULT 'epoch',
	expires_at  timestamptz NOT NULL DEFAULT 'epoch',
	next_run_at timestamptz NOT NULL DEFAULT 'epoch',
	UNIQUE (lock_key, token_hash)
);
INSERT INTO txlock_leases (lock_key, name, token_hash, fence, acquired_at, expires_at, next_run_at) VALUES
	('floor', '', '', 500, '1970-01-01 00:00:00+00', '1970-01-01 00:00:00+00', '1970-01-01 00:00:00+00'),
	('7440995589958059143', 'nightly-report', '9601e07165acdd5c96194c431634656640ddd7b2b3286553fa3c91ab59a45e47', 7, '2020-01-01 00:00:00+00', '2200-01-01 00:00:00+00', '1970-01-01 00:00:00+00'),
	('1,2', '1,2', '9601e07165acdd5c96194c431634656640ddd7b2b3286553fa3c91ab59a45e47', 900, '2020-01-01 00:00:00+00', '2021-01-01 00:00:00+00', '1970-01-01 00:00:00+00'),
	('42', '42', '', 3, '2020-01-01 00:00:00+00', '2021-01-01 00:00:00+00', '2200-01-01 00:00:00+00');
