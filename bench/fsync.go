package main

import (
	"context"
	"errors"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/tests/servers"
)

// withFsync repeats the loopback rows on a server whose commits reach the disk.
func withFsync(ctx context.Context, l *lab) error {
	set, err := servers.NewSet()
	if err != nil {
		return err
	}
	defer set.Close()
	server, err := set.Postgres(ctx, "--fsync=on")
	if err != nil {
		return err
	}
	return inLabAt(ctx, postgres, server.DSN, l.budget, "with fsync on", func(ctx context.Context, l *lab) error {
		pool, err := l.pgxPool(ctx, l.dsn)
		if err != nil {
			return err
		}
		defer pool.Close()
		byHand := l.byHand(l.near.plain, l.update)
		return errors.Join(
			l.race(ctx, "XactLock, database/sql", 0, inTx(l.near.plain, viaXactLock, l.update), byHand),
			l.race(ctx, "Transact, loopback", 0, viaTransact(txlock.New(l.near.wrapped), l.update), byHand),
			l.race(ctx, "Transact, pgx, loopback", 0, l.viaPgxTransact(pool), l.inPgxTx(pool, true)))
	})
}
