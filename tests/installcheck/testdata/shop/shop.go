package main

import (
	"context"
	"net/http"
	"strconv"

	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/sqlxlock"
)

const (
	accounts = txlock.Namespace("account")
	orderSQL = "INSERT INTO orders (account_id) VALUES ($1)"
)

type Order struct{ AccountID int64 }

func orderWithGORM(db *gorm.DB, id int64) error {
	return db.Transaction(func(tx *gorm.DB) error {
		if err := gormlock.XactLock(tx, accounts.ID(id), txlock.NoWait); err != nil {
			return err
		}
		return tx.Create(&Order{id}).Error
	})
}

func orderWithSqlx(ctx context.Context, db *sqlx.DB, id int64) error {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := sqlxlock.XactLock(ctx, tx, accounts.ID(id), txlock.NoWait); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, orderSQL, id); err != nil {
		return err
	}
	return tx.Commit()
}

func routes(db *sqlx.DB) http.Handler {
	accountID := func(r *http.Request) (int64, error) { return strconv.ParseInt(r.PathValue("id"), 10, 64) }
	perAccount := httplock.Middleware(sqlxlock.New(db, txlock.NoWait), func(r *http.Request) (txlock.Key, error) {
		id, err := accountID(r)
		return accounts.ID(id), err
	})
	mux := http.NewServeMux()
	mux.Handle("POST /accounts/{id}/orders", perAccount(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := accountID(r)
		tx, _ := httplock.Tx[*sqlx.Tx](r.Context())
		if _, err := tx.ExecContext(r.Context(), orderSQL, id); err != nil {
			http.Error(w, "cannot order", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
	})))
	return mux
}
