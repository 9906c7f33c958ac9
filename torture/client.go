package main

import (
	"context"
	"database/sql"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/lease"
)

// A library is what a worker's application is written with.
type library string

const (
	withSQL  library = "database/sql"
	withGORM library = "GORM"
	withPgx  library = "pgx"
)

// A querier runs statements whose parameters are written as ?.
type querier interface {
	exec(ctx context.Context, query string, args ...any) error
	number(ctx context.Context, query string, args ...any) (int64, error)
}

// A transaction is one that the application began.
type transaction interface {
	querier

	lock(ctx context.Context, keys []txlock.Key, opts ...txlock.Option) error
	forGuard() (txlock.Tx, error)
	commit(ctx context.Context) error
	rollback(ctx context.Context)
}

// A client is a pool, and the package of txlock that suits it.
type client interface {
	querier
	longLocker

	begin(ctx context.Context, level sql.IsolationLevel) (transaction, error)
	transact(ctx context.Context, keys []txlock.Key, fn func(context.Context, querier) error, opts ...txlock.TransactOption) error
	leases(opts ...lease.StoreOption) *lease.Store
	inUse() int
	close()
}

// longLocker is the part that the Lockers of all packages have in common.
type longLocker interface {
	Do(ctx context.Context, key txlock.Key, fn func(context.Context) error, opts ...txlock.DoOption) error
	Session(ctx context.Context) (*txlock.Session, error)
}

// A claimer is a client that has Claim.
type claimer interface {
	claim(ctx context.Context, fn func(tx querier, jobs []int64) error) (int, error)
}

func connect(o orders) (client, error) {
	defaults := []txlock.LockerOption{txlock.LossTimeout(lossTimeout)}
	if o.Direct {
		defaults = append(defaults, txlock.Direct)
	}
	if o.Library == withPgx {
		return newPgxClient(o.DSN, defaults)
	}
	open := sql.Open
	if o.Middleware {
		open = txlock.Open
	}
	db, err := open(o.Driver, o.DSN)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	if o.Library == withGORM {
		return newGORMClient(db, o.Driver, defaults)
	}
	return newSQLClient(db, o.Driver, defaults), nil
}
