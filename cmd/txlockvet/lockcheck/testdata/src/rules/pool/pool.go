package pool

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/sqlxlock"
)

var (
	ctx context.Context
	key txlock.Key
)

func variables(db, audit *sql.DB) error {
	locker, alias := txlock.New(db), db
	return locker.Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
		db.ExecContext(ctx, "UPDATE a")   // want "runs on the pool db, outside the transaction that Transact holds the lock in"
		alias.QueryRow("SELECT 1").Scan() // want "the pool alias"
		tx.Exec("UPDATE a")
		audit.Exec("INSERT b")
		db.Stats()
		go db.Exec("UPDATE a")
		go func() { db.Exec("UPDATE a") }()
		return nil
	})
}

func underDo(db *sql.DB) error {
	return txlock.New(db).Do(ctx, key, func(context.Context) error {
		_, err := db.Exec("UPDATE a")
		return err
	})
}

func unknownLocker(db *sql.DB, locker *txlock.Locker) error {
	return locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return db.QueryRow("").Err() })
}

func reassignedPool(db, other *sql.DB) error {
	locker := txlock.New(db)
	db = other
	return locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return db.QueryRow("").Err() })
}

func defaultLocker(db *sql.DB, locker *txlock.Locker) error {
	if locker == nil {
		locker = txlock.New(db)
	}
	return locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return db.QueryRow("").Err() })
}

type Repository struct{ DB *gorm.DB }

func (r Repository) rebound() error {
	return gormlock.New(r.DB).Transact(ctx, key, func(_ context.Context, tx *gorm.DB) error {
		r.DB = tx
		return r.DB.Find(nil).Error
	})
}

func shards(all []*sql.DB, i, j int) error {
	return txlock.New(all[i]).Transact(ctx, key, func(context.Context, *sql.Tx) error { return all[j].QueryRow("").Err() })
}

func ownTransaction(db, other *sql.DB) error {
	tx, _ := db.BeginTx(ctx, nil)
	return txlock.WithXactLock(txlock.From(tx), key, func(txlock.Tx) error {
		other.Exec("UPDATE a")
		return db.QueryRow("").Err() // want "that WithXactLock holds"
	})
}

type service struct {
	db, audit *sql.DB
	locker    *txlock.Locker
}

func newService(db, audit *sql.DB) *service {
	return &service{db: db, audit: audit, locker: txlock.New(db)}
}

func (s *service) fields(peer *service) error {
	return s.locker.Transact(ctx, key, func(context.Context, *sql.Tx) error {
		s.db.Exec("UPDATE a") // want "the pool s.db"
		s.audit.Exec("INSERT b")
		peer.db.Exec("UPDATE a")
		return nil
	})
}

type late struct {
	db     *sql.DB
	locker *txlock.Locker
}

func (l *late) start() { l.locker = txlock.New(l.db) }

func (l *late) assigned() error {
	return l.locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return l.db.QueryRow("").Err() }) // want "the pool l.db"
}

type mixed struct {
	db     *sql.DB
	locker *txlock.Locker
}

func together(db *sql.DB) mixed     { return mixed{db, txlock.New(db)} }
func apart(db, locks *sql.DB) mixed { return mixed{db, txlock.New(locks)} }

func (m mixed) madeTwoWays() error {
	return m.locker.Transact(ctx, key, func(context.Context, *sql.Tx) error { return m.db.QueryRow("").Err() })
}

func native(pool *pgxpool.Pool) error {
	return pgxlock.New(pool).Transact(ctx, key, func(ctx context.Context, tx pgx.Tx) error {
		pool.Exec(ctx, "UPDATE a") // want "the pool pool"
		tx.Exec(ctx, "UPDATE a")
		return pgxlock.XactLock(ctx, tx, key)
	})
}

func withSQLX(db *sqlx.DB) (int, error) {
	return sqlxlock.Claim(ctx, db, "", func(tx *sqlx.Tx, _ []int) error {
		db.Get(nil, "SELECT 1")       // want "that Claim holds"
		db.DB.Exec("UPDATE a")        // want "the pool db.DB"
		sqlx.Get(db, nil, "SELECT 1") // want "the pool db"
		return sqlx.Get(tx, nil, db.Rebind("SELECT ?"))
	})
}

func withGORM(db *gorm.DB, elsewhere any) error {
	return gormlock.New(db).Transact(ctx, key, func(ctx context.Context, tx *gorm.DB) error {
		db.WithContext(ctx).Where("a").Find(nil) // want "the pool db"
		gorm.G[int](db).First(ctx)               // want "the pool db"
		tx.Where(db.Where("a group of conditions")).Find(nil)
		db.Clauses(elsewhere).Find(nil)
		return nil
	})
}

func claimWithGORM(db *gorm.DB) (int, error) {
	return gormlock.Claim(db.Where("new"), 1, func(_ *gorm.DB, _ []int) error { return db.Find(nil).Error }) // want "that Claim holds"
}

func shadowed(db *gorm.DB) (int, error) {
	return gormlock.Claim(db, 1, func(db *gorm.DB, _ []int) error { return db.Find(nil).Error })
}

func poolAsTransaction(db *sql.DB, pool *pgxpool.Pool, either any) []error {
	return []error{
		txlock.XactLock(ctx, txlock.From(db), key), // want "db is a pool, so XactLock always gives ErrNoTransaction"
		pgxlock.XactLock(ctx, pool, key),           // want "pool is a pool"
		txlock.XactLock(ctx, txlock.From(either), key),
	}
}
