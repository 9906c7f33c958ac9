package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	pg "github.com/txlock/txlock/internal/engine/postgres"
	"github.com/txlock/txlock/internal/lock"
)

// costs sends the library's own statements by hand, to tell what they cost
// from what the Go code around them costs.
func costs(ctx context.Context, l *lab) error {
	db := l.near.plain
	attempt := pg.Attempt(lock.Request{IDs: []lock.ID{{}}}).SQL
	checked := inTx(db, func(ctx context.Context, tx *sql.Tx, id int64) error {
		_, err := tx.ExecContext(ctx, attempt, true, id)
		return err
	}, l.update)
	return errors.Join(
		l.race(ctx, "XactLock's statement beside a bare lock", 0, checked, l.byHand(db, l.update)),
		l.race(ctx, "XactLock beside its statement", 0, inTx(db, viaXactLock, l.update), checked),
		l.race(ctx, "Do's statements beside goose", 0, viaDoStatements(db).idle, viaGooseSession(db).idle),
		l.race(ctx, "Do beside its statements", 0, viaDo(db).idle, viaDoStatements(db).idle))
}

func viaDoStatements(db *sql.DB) holder {
	id := lock.ID{N: longKey}
	hold, release := pg.HoldAttempt(lock.Request{IDs: []lock.ID{id}}, time.Minute), pg.ReleaseSQL(id)
	return func(ctx context.Context, fn func()) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, hold); err != nil {
			return err
		}
		fn()
		_, err = conn.ExecContext(ctx, release)
		return err
	}
}
