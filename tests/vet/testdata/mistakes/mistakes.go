package mistakes

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/lease"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/sqlxlock"
)

var key = txlock.Name("job")

func plain(ctx context.Context, db *sql.DB, conn *sql.Conn) error {
	s, _ := txlock.SessionOn(ctx, conn)
	s.Lock(ctx, key)                                                   // wrong
	if err := txlock.XactLock(ctx, txlock.From(db), key); err != nil { // wrong
		return err
	}
	return txlock.New(db).Transact(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
		lease.New(db).Guard(ctx, tx, key, "token") // wrong
		db.ExecContext(ctx, "DELETE FROM jobs")    // wrong
		return txlock.XactLock(ctx, txlock.From(tx), key)
	})
}

func native(ctx context.Context, pool *pgxpool.Pool, conn *pgx.Conn) error {
	s, _ := pgxlock.SessionOn(ctx, conn)
	_, err := s.TryLock(ctx, key)                           // wrong
	pool.QueryRow(ctx, "SELECT 1 FROM jobs FOR UPDATE")     // wrong
	if err = pgxlock.XactLock(ctx, pool, key); err != nil { // wrong
		return err
	}
	return pgxlock.New(pool).Transact(ctx, key, func(ctx context.Context, tx pgx.Tx) error {
		pgxlock.XactLock(ctx, tx, key)     // wrong
		pool.Exec(ctx, "DELETE FROM jobs") // wrong
		_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(1)")
		return err
	})
}

func withSQLX(ctx context.Context, db *sqlx.DB) (int, error) {
	db.MustExecContext(ctx, "SELECT GET_LOCK('job', 10)")            // wrong
	sqlx.SelectContext(ctx, db, nil, "SELECT 1 FROM jobs FOR SHARE") // wrong
	return sqlxlock.Claim(ctx, db, sqlxlock.Query{}, func(tx *sqlx.Tx, _ []int) error {
		db.NamedExecContext(ctx, "DELETE FROM jobs", nil) // wrong
		return tx.GetContext(ctx, nil, "SELECT 1 FROM jobs FOR UPDATE")
	})
}

func withGORM(ctx context.Context, db *gorm.DB) error {
	return gormlock.New(db).Transact(ctx, key, func(ctx context.Context, tx *gorm.DB) error {
		db.WithContext(ctx).Where("id = 1").Delete(nil)         // wrong
		gorm.G[int](db).Where("id = 1").First(ctx)              // wrong
		gorm.G[int](tx.Scopes(gormlock.ForUpdate())).First(ctx) // wrong
		tx.Set("gorm:query_option", "FOR UPDATE").First(nil)    // wrong
		_, err := gorm.G[int](tx, gormlock.ForUpdate()).First(ctx)
		return err
	})
}
