package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/sqlxlock"
)

// A step is a part of a transaction.
type step func(ctx context.Context, tx *sql.Tx, id int64) error

type beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

func inTx(db beginner, steps ...step) op {
	return func(ctx context.Context, id int64) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		for _, s := range steps {
			if err := s(ctx, tx, id); err != nil {
				return err
			}
		}
		return tx.Commit()
	}
}

func (l *lab) update(ctx context.Context, tx *sql.Tx, id int64) error {
	_, err := tx.ExecContext(ctx, l.updateSQL, id)
	return err
}

func (l *lab) lockByHand(ctx context.Context, tx *sql.Tx, id int64) error {
	_, err := tx.ExecContext(ctx, l.lockSQL, id)
	return err
}

// byHand is begin, lock, work and commit. Where the lock outlives the commit it
// pins a connection and releases afterwards, which is the only safe order.
func (l *lab) byHand(db *sql.DB, work step) op {
	if l.unlockSQL == "" {
		return inTx(db, l.lockByHand, work)
	}
	return func(ctx context.Context, id int64) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		err = inTx(conn, l.lockByHand, work)(ctx, id)
		_, unlockErr := conn.ExecContext(ctx, l.unlockSQL, id)
		return errors.Join(err, unlockErr)
	}
}

func viaXactLock(ctx context.Context, tx *sql.Tx, id int64) error {
	return txlock.XactLock(ctx, tx, txlock.ID(id))
}

func xactLock(ctx context.Context, l *lab) error {
	target := 0.95
	if l.engine != postgres {
		target = 0.93
	}
	return errors.Join(
		l.race(ctx, "XactLock, database/sql", target, inTx(l.near.usual, viaXactLock, l.update), l.byHand(l.near.usual, l.update)),
		l.race(ctx, "XactLock, sqlx", target, l.viaSqlx(false), l.viaSqlx(true)),
		l.race(ctx, "XactLock, GORM", target, l.viaGORM(false), l.viaGORM(true)))
}

func (l *lab) viaSqlx(byHand bool) op {
	db := sqlx.NewDb(l.near.usual, l.driver)
	run := func(ctx context.Context, begin func(context.Context, *sql.TxOptions) (*sqlx.Tx, error), id int64) error {
		tx, err := begin(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if byHand {
			err = l.lockByHand(ctx, tx.Tx, id)
		} else {
			err = sqlxlock.XactLock(ctx, tx, txlock.ID(id))
		}
		return errors.Join(err, l.update(ctx, tx.Tx, id), tx.Commit())
	}
	return func(ctx context.Context, id int64) error {
		if !byHand || l.unlockSQL == "" {
			return run(ctx, db.BeginTxx, id)
		}
		conn, err := db.Connx(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		err = run(ctx, conn.BeginTxx, id)
		_, unlockErr := conn.ExecContext(ctx, l.unlockSQL, id)
		return errors.Join(err, unlockErr)
	}
}

func (l *lab) viaGORM(byHand bool) op {
	lockSQL := l.lockSQL
	if l.engine == postgres {
		lockSQL = "SELECT pg_advisory_xact_lock(?)"
	}
	run := func(db *gorm.DB, id int64) error {
		return db.Transaction(func(tx *gorm.DB) (err error) {
			if byHand {
				err = tx.Exec(lockSQL, id).Error
			} else {
				err = gormlock.XactLock(tx, txlock.ID(id))
			}
			return errors.Join(err, tx.Exec("UPDATE accounts SET balance = balance + 1 WHERE id = ?", id).Error)
		})
	}
	return func(ctx context.Context, id int64) error {
		if !byHand || l.unlockSQL == "" {
			return run(l.gorm.WithContext(ctx), id)
		}
		return l.gorm.WithContext(ctx).Connection(func(conn *gorm.DB) error {
			conn = conn.Session(&gorm.Session{NewDB: true})
			return errors.Join(run(conn, id), conn.Exec(l.unlockSQL, id).Error)
		})
	}
}

func statement(text string) step {
	return func(ctx context.Context, tx *sql.Tx, _ int64) error {
		_, err := tx.ExecContext(ctx, text)
		return err
	}
}

func xactTimeout(ctx context.Context, l *lab) error {
	ours := inTx(l.far.plain, func(ctx context.Context, tx *sql.Tx, id int64) error {
		return txlock.XactLock(ctx, tx, txlock.ID(id), txlock.Timeout(time.Second))
	}, l.update)
	baseline := inTx(l.far.plain, statement("SAVEPOINT s"), statement("SET LOCAL lock_timeout = '1s'"), l.lockByHand,
		statement("SET LOCAL lock_timeout = DEFAULT"), statement("RELEASE SAVEPOINT s"), l.update)
	return l.race(ctx, "XactLock with a Timeout, 1 ms link", 1.9, ours, baseline)
}

func xactLockAll(ctx context.Context, l *lab) error {
	const keys = 100
	ours := inTx(l.far.plain, func(ctx context.Context, tx *sql.Tx, id int64) error {
		all := make([]txlock.Key, keys)
		for i := range all {
			all[i] = txlock.ID(id + int64(i))
		}
		return txlock.XactLockAll(ctx, tx, all)
	}, l.update)
	baseline := inTx(l.far.plain, func(ctx context.Context, tx *sql.Tx, id int64) (err error) {
		for i := int64(0); i < keys && err == nil; i++ {
			err = l.lockByHand(ctx, tx, id+i)
		}
		return err
	}, l.update)
	return l.race(ctx, "XactLockAll, 100 keys, 1 ms link", 20, ours, baseline)
}

func middleware(ctx context.Context, l *lab) error {
	query := func(db *sql.DB) op {
		return func(ctx context.Context, id int64) error {
			var balance int64
			return db.QueryRowContext(ctx, "SELECT balance FROM accounts WHERE id = $1", id).Scan(&balance)
		}
	}
	return l.race(ctx, "a query through the middleware", 0.98, query(l.near.wrapped), query(l.near.plain))
}
