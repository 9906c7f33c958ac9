package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/pgxlock"
)

func requireExclusionOnPgx(ctx context.Context) {
	pool := must(pgxpool.New(ctx, os.Getenv("DATABASE_URL")))
	defer pool.Close()
	key := accounts.ID(account)
	err := pgxlock.New(pool).Transact(ctx, key, func(context.Context, pgx.Tx) error {
		return pgx.BeginFunc(ctx, pool, func(rival pgx.Tx) error { return pgxlock.XactLock(ctx, rival, key, txlock.NoWait) })
	})
	if !errors.Is(err, txlock.ErrNotAcquired) {
		log.Fatalf("pgx, with the key held: %v", err)
	}
}
