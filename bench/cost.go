package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/internal/engine/mysql"
	pg "github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// costs sends the library's own statements by hand, to tell what they cost
// from what the Go code around them costs.
func costs(ctx context.Context, l *lab) error {
	if l.engine != postgres {
		return mySQLCosts(ctx, l)
	}
	db := l.near.plain
	attempt := pg.Attempt(lock.Request{IDs: []lock.ID{{}}}).SQL
	checked := inTx(db, func(ctx context.Context, tx *sql.Tx, id int64) error {
		_, err := tx.ExecContext(ctx, attempt, true, id)
		return err
	}, l.update)
	joined := onConn(db, func(ctx context.Context, conn *sql.Conn, id int64) error {
		_, beginErr := conn.ExecContext(ctx, pg.BeginWithAttempt(false, lock.Request{IDs: []lock.ID{{N: id}}, Owned: true}))
		_, err := conn.ExecContext(ctx, l.updateSQL, id)
		_, commitErr := conn.ExecContext(ctx, pg.CommitSQL)
		return errors.Join(beginErr, err, commitErr)
	})
	apart := onConn(db, func(ctx context.Context, conn *sql.Conn, id int64) error {
		_, beginErr := conn.ExecContext(ctx, "BEGIN")
		_, lockErr := conn.ExecContext(ctx, l.lockSQL, id)
		_, err := conn.ExecContext(ctx, l.updateSQL, id)
		_, commitErr := conn.ExecContext(ctx, "COMMIT")
		return errors.Join(beginErr, lockErr, err, commitErr)
	})
	return errors.Join(
		l.race(ctx, "XactLock's statement beside a bare lock", 0, checked, l.byHand(db, l.update)),
		l.race(ctx, "XactLock beside its statement", 0, inTx(db, viaXactLock, l.update), checked),
		l.race(ctx, "Transact's statements beside a bare lock's", 0, joined, apart),
		l.race(ctx, "a bare lock in a sql.Tx beside its statements", 0, l.byHand(db, l.update), apart),
		l.race(ctx, "Transact beside its statements", 0, viaTransact(txlock.New(l.near.wrapped), l.update), joined),
		l.race(ctx, "Do's statements beside goose", 0, viaDoStatements(db).idle, viaGooseSession(db).idle),
		l.race(ctx, "Do beside its statements", 0, viaDo(db).idle, viaDoStatements(db).idle))
}

func onConn(db *sql.DB, work func(context.Context, *sql.Conn, int64) error) op {
	return func(ctx context.Context, id int64) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return work(ctx, conn, id)
	}
}

func viaDoStatements(db *sql.DB) holder {
	id := lock.ID{N: longKey}
	hold, release := pg.HoldAttempt(lock.Request{IDs: []lock.ID{id}}, time.Minute), pg.ReleaseSQL(id)
	return func(ctx context.Context, fn func()) error {
		return onConn(db, func(ctx context.Context, conn *sql.Conn, _ int64) error {
			if _, err := conn.ExecContext(ctx, hold); err != nil {
				return err
			}
			fn()
			_, err := conn.ExecContext(ctx, release)
			return err
		})(ctx, 0)
	}
}

func mySQLCosts(ctx context.Context, l *lab) error {
	var prefix, checked string
	err := l.near.plain.QueryRowContext(ctx, "SELECT CONCAT('txlock:', LEFT(SHA2(DATABASE(), 256), 16), ':'), "+
		"HEX(CONCAT(@@read_only, @@innodb_read_only, DATABASE()))").Scan(&prefix, &checked)
	if err != nil {
		return err
	}
	db := l.near.wrapped
	sent := func(prefix string) op {
		return onConn(db, func(ctx context.Context, conn *sql.Conn, n int64) error {
			take, release := mysql.Statements(lock.ID{N: n}, prefix, checked)
			var refused, missed bool
			err := inTx(conn, func(ctx context.Context, tx *sql.Tx, _ int64) error {
				return tx.QueryRowContext(ctx, take).Scan(&refused)
			}, l.update)(ctx, n)
			if err = errors.Join(err, conn.QueryRowContext(ctx, release).Scan(&missed)); refused || missed {
				return errors.New("the statements did not take and release the lock")
			}
			return err
		})
	}
	return errors.Join(
		l.race(ctx, "a first lock's statements beside a bare lock", 0, sent(""), l.byHand(db, l.update)),
		l.race(ctx, "XactLock's statements beside a bare lock", 0, sent(prefix), l.byHand(db, l.update)),
		l.race(ctx, "XactLock beside its statements", 0, inTx(db, viaXactLock, l.update), sent(prefix)))
}
