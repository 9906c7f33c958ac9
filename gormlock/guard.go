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

func (*guard) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, errDropped
}
func (*guard) QueryContext(context.Context, string, ...any) (*sql.Rows, error) {
	return nil, errDropped
}
func (*guard) QueryRowContext(context.Context, string, ...any) *sql.Row {
	return sqldriver.FailedRow(errDropped)
}

func (*guard) StmtContext(_ context.Context, stmt *sql.Stmt) *sql.Stmt {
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
