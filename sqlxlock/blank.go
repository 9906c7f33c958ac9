package sqlxlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jmoiron/sqlx"
)

// blankTx returns a transaction with db's settings and no *sql.Tx. sqlx copies
// its unexported settings only when it begins a transaction itself, so it
// begins one on a driver that does nothing.
func blankTx(db sqlx.DB) sqlx.Tx {
	db.DB = sql.OpenDB(inert{})
	defer db.Close()
	tx := db.MustBegin()
	defer tx.Rollback()
	blank := *tx
	blank.Tx = nil
	return blank
}

// inert is a driver, its connector, its connection and its transaction.
type inert struct{}

func (inert) Open(string) (driver.Conn, error)             { return inert{}, nil }
func (inert) Connect(context.Context) (driver.Conn, error) { return inert{}, nil }
func (inert) Driver() driver.Driver                        { return inert{} }
func (inert) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (inert) Begin() (driver.Tx, error)                    { return inert{}, nil }
func (inert) Commit() error                                { return nil }
func (inert) Rollback() error                              { return nil }
func (inert) Close() error                                 { return nil }
