package handwritten

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
)

const account = "SELECT balance FROM accounts WHERE id = $1"

type store struct{ *sql.DB }

func mistakes(ctx context.Context, db *sql.DB, x *sqlx.DB, pool *pgxpool.Pool, s store) {
	db.Exec("SELECT pg_advisory_lock($1)", 1)                                                                 // want "pg_advisory_lock on the pool db locks an unknown connection"
	db.ExecContext(ctx, "select PG_ADVISORY_XACT_LOCK (key_of($1));\r\n")                                     // want "pg_advisory_xact_lock on the pool db is released as soon as"
	db.QueryRow("/* job */ SELECT pg_catalog.pg_try_advisory_lock_shared(1, 2)::int AS ok")                   // want "unknown connection"
	db.QueryRow("SELECT Get_Lock('insert', 10)")                                                              // want "GET_LOCK on the pool"
	db.Exec("DO GET_LOCK(?, -1)")                                                                             // want "GET_LOCK on the pool"
	db.QueryRow(account + " FOR UPDATE")                                                                      // want "FOR UPDATE on the pool db is released"
	db.Query("SELECT `update` FROM jobs WHERE id IN (1, 2)\nlock in share mode")                              // want "LOCK IN SHARE MODE"
	db.Query("WITH j AS (SELECT id FROM jobs for no key\tupdate SKIP LOCKED) SELECT * FROM j -- then update") // want "FOR NO KEY UPDATE"
	db.Exec(fmt.Sprintf("SELECT pg_advisory_lock(%d)", 1))                                                    // want "unknown connection"
	query := account + " FOR KEY SHARE"
	db.Query(query) // want "FOR KEY SHARE"

	x.Get(nil, x.Rebind(account+" FOR SHARE"))        // want "FOR SHARE on the pool x"
	x.Exec("SELECT pg_advisory_lock(1)")              // want "on the pool x"
	sqlx.Get(x, nil, account+" FOR UPDATE")           // want "on the pool x"
	pool.Exec(ctx, "SELECT pg_advisory_xact_lock(1)") // want "on the pool pool"
	s.Exec("SELECT pg_advisory_lock(1)")              // want "on the pool s"
}

func notOnAPool(ctx context.Context, db *sql.DB, tx *sql.Tx, conn *sql.Conn, x *sqlx.Tx, pooled *pgxpool.Conn, native pgx.Tx,
	either interface {
		Exec(string, ...any) (sql.Result, error)
	}) {
	tx.QueryRow(account + " FOR UPDATE")
	conn.ExecContext(ctx, "SELECT pg_advisory_lock(1)")
	sqlx.Get(x, nil, account+" FOR UPDATE")
	pooled.Exec(ctx, "SELECT pg_advisory_lock(1)")
	native.Exec(ctx, "SELECT pg_advisory_xact_lock(1)")
	either.Exec("SELECT pg_advisory_xact_lock(1)")
	db.Prepare(account + " FOR UPDATE") // for tx.Stmt
}

func completeInOneStatement(db *sql.DB) {
	db.Query("UPDATE jobs SET taken = true WHERE id = (SELECT id FROM jobs LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id")
	db.Query("WITH j AS (SELECT id FROM jobs FOR UPDATE SKIP LOCKED) UPDATE jobs SET taken = true FROM j")
	db.Query("WITH l AS (SELECT pg_advisory_xact_lock(1)) INSERT INTO log SELECT 1 FROM l")
	db.Query("WITH j AS (SELECT id FROM jobs FOR UPDATE), d AS (DELETE FROM jobs USING j) SELECT 1")
	db.Exec("SELECT pg_advisory_xact_lock(1); CREATE TABLE IF NOT EXISTS t ()")
	db.Exec("SELECT process(id) FROM jobs FOR UPDATE SKIP LOCKED")
	db.Exec("SELECT pg_advisory_xact_lock(1), app.renumber()")
	db.Query("SELECT pg_try_advisory_lock(1) AND pg_advisory_unlock(1)")
	db.Exec("DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); PERFORM 1 FROM t FOR UPDATE; END $$")
	db.Exec("CREATE FUNCTION f() RETURNS void AS 'SELECT pg_advisory_lock(1)' LANGUAGE sql")
}

func onlyMentioned(db *sql.DB, table, more string) {
	db.Query("SELECT 1 FROM notes WHERE body = 'ready for update' -- FOR UPDATE")
	db.Query(`SELECT 1 FROM notes WHERE body = 'it\'s for update'`)
	db.Query("SELECT 1 FROM notes # not for update")
	db.Query("SELECT $a$ for update $a$, $$ pg_advisory_lock(1) $$")
	db.Query(`SELECT for_update, "for update", get_lock, my_get_lock(1) FROM t /* FOR SHARE */`)
	db.Query("EXPLAIN " + account + " FOR UPDATE")
	db.Query("SELECT IS_USED_LOCK('a')")
	db.Query("SELECT $1", account+" FOR UPDATE")
	db.Exec(fmt.Sprintf("SELECT pg_advisory_xact_lock(1)%s", more))
	query := "WITH j AS (SELECT id FROM jobs FOR UPDATE) "
	query += "DELETE FROM " + table
	db.Exec(query)
}

func tries(tx *sql.Tx) {
	tx.Exec("SELECT pg_try_advisory_xact_lock($1)") // want "Exec drops the answer of pg_try_advisory_xact_lock"
	tx.Exec("SELECT GET_LOCK('a', 0);")             // want "Exec drops the answer of GET_LOCK"

	tx.QueryRow("SELECT pg_try_advisory_xact_lock($1)")
	tx.Exec("SELECT 1 WHERE pg_try_advisory_xact_lock($1)") // The row count is the answer.
	tx.Exec("SELECT 1 / pg_try_advisory_xact_lock($1)::int")
	tx.Exec("SELECT GET_LOCK('a', -1)")
}
