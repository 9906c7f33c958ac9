package gormlock

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/txlock/txlock/internal/sqldriver"
)

// guard is the pool of a statement that has a lock, until GORM builds the lock
// into a SELECT. Whatever reaches it has lost the lock, and is refused.
//
// It is a [gorm.Tx], so that neither dbresolver nor PrepareStmt replaces it.
type guard struct{ gorm.ConnPool }

type lockedQueryKey struct{}

// pastGuard returns the context for q's own statements. A plugin may have wrapped
// the guard in a pool of its own, where [unguarded] cannot remove it.
func (q *lockedQuery) pastGuard(ctx context.Context) context.Context {
	return context.WithValue(ctx, lockedQueryKey{}, q)
}

// admits reports whether ctx comes from [lockedQuery.pastGuard]. If so, the guard
// has done its work, and leaves that query's statement.
func (g *guard) admits(ctx context.Context) bool {
	q, ok := ctx.Value(lockedQueryKey{}).(*lockedQuery)
	if ok {
		q.stmt.ConnPool = g.ConnPool
	}
	return ok
}

func (g *guard) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if !g.admits(ctx) {
		return nil, errDropped
	}
	return g.ConnPool.ExecContext(ctx, query, args...)
}

func (g *guard) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if !g.admits(ctx) {
		return nil, errDropped
	}
	return g.ConnPool.QueryContext(ctx, query, args...)
}

func (g *guard) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if !g.admits(ctx) {
		return sqldriver.FailedRow(errDropped)
	}
	return g.ConnPool.QueryRowContext(ctx, query, args...)
}

func (g *guard) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	if tx, ok := g.ConnPool.(gorm.Tx); ok && g.admits(ctx) {
		return tx.StmtContext(ctx, stmt)
	}
	return new(sql.Tx).StmtContext(sqldriver.Ended(errDropped), stmt)
}

// BeginTx stops a write before its hooks run.
func (g *guard) BeginTx(context.Context, *sql.TxOptions) (gorm.ConnPool, error) { return g, errDropped }

func (g *guard) Commit() error {
	if tx, ok := txOf(g.ConnPool); ok {
		return tx.Commit()
	}
	return gorm.ErrInvalidTransaction
}

func (g *guard) Rollback() error {
	if tx, ok := txOf(g.ConnPool); ok {
		return tx.Rollback()
	}
	return gorm.ErrInvalidTransaction
}

// unguarded returns pool as it would be without a lock.
func unguarded(pool gorm.ConnPool) gorm.ConnPool {
	switch pool := pool.(type) {
	case *guard:
		return pool.ConnPool
	case *gorm.PreparedStmtTX:
		inner := unguarded(pool.Tx)
		tx, ok := inner.(gorm.Tx)
		if !ok {
			return inner
		}
		return &gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: pool.PreparedStmtDB}
	}
	return pool
}
