package stacks_test

// This file is the code of docs/recipes.md, letter for letter.

import (
	"context"
	"database/sql"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5"
	"github.com/labstack/echo/v4"
	"github.com/uptrace/bun"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/echolock"
	"github.com/txlock/txlock/ginlock"
	"github.com/txlock/txlock/httplock"
	"github.com/txlock/txlock/otellock"
	"github.com/txlock/txlock/pgxlock"
	"github.com/txlock/txlock/tests/stacks/ent"
	"github.com/txlock/txlock/tests/stacks/sqlc/sqlcpgx"
	"github.com/txlock/txlock/tests/stacks/sqlc/sqlcsql"
)

func depositWithSqlc(ctx context.Context, tx sqlcsql.DBTX, id, amount int64) error {
	if err := txlock.XactLock(ctx, txlock.From(tx), txlock.Namespace("account").ID(id)); err != nil {
		return err
	}
	queries := sqlcsql.New(tx)
	balance, err := queries.Balance(ctx, id)
	if err != nil {
		return err
	}
	return queries.SetBalance(ctx, sqlcsql.SetBalanceParams{ID: id, Balance: balance + amount})
}

func depositWithSqlcOnPgx(ctx context.Context, locker *pgxlock.Locker, id, amount int64) error {
	return locker.Transact(ctx, txlock.Namespace("account").ID(id), func(ctx context.Context, tx pgx.Tx) error {
		queries := sqlcpgx.New(tx)
		balance, err := queries.Balance(ctx, id)
		if err != nil {
			return err
		}
		return queries.SetBalance(ctx, sqlcpgx.SetBalanceParams{ID: id, Balance: balance + amount})
	})
}

func depositWithEnt(ctx context.Context, client *ent.Client, id int, amount int64) error {
	tx, err := client.Tx(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := txlock.XactLock(ctx, txlock.From(tx), txlock.Namespace("account").ID(int64(id))); err != nil {
		return err
	}
	account, err := tx.Account.Get(ctx, id)
	if err != nil {
		return err
	}
	if err := account.Update().SetBalance(account.Balance + amount).Exec(ctx); err != nil {
		return err
	}
	return tx.Commit()
}

func depositWithBun(ctx context.Context, db *bun.DB, id, amount int64) error {
	return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
		if err := txlock.XactLock(ctx, tx, txlock.Namespace("account").ID(id)); err != nil {
			return err
		}
		var balance int64
		if err := tx.NewSelect().Table("accounts").Column("balance").Where("id = ?", id).Scan(ctx, &balance); err != nil {
			return err
		}
		_, err := tx.NewUpdate().Table("accounts").Set("balance = ?", balance+amount).Where("id = ?", id).Exec(ctx)
		return err
	})
}

type txKey struct{}

// handle returns the transaction that ctx carries, or else the pool.
func handle(ctx context.Context, db *sql.DB) txlock.Querier {
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		return tx
	}
	return db
}

func lockAccount(ctx context.Context, db *sql.DB, id int64) error {
	return txlock.XactLock(ctx, txlock.From(handle(ctx, db)), txlock.Namespace("account").ID(id))
}

func withAccountLocked(ctx context.Context, locker *txlock.Locker, id int64, fn func(context.Context) error) error {
	return locker.Transact(ctx, txlock.Namespace("account").ID(id), func(ctx context.Context, tx *sql.Tx) error {
		return fn(context.WithValue(ctx, txKey{}, tx))
	})
}

func ginRoutes(r *gin.Engine, locker *txlock.Locker) {
	perAccount := ginlock.Middleware(locker, func(c *gin.Context) (txlock.Key, error) {
		id, err := strconv.ParseInt(c.Param("id"), 10, 64)
		return txlock.Namespace("account").ID(id), err
	})
	r.POST("/accounts/:id/bonus", perAccount, func(c *gin.Context) {
		ctx := c.Request.Context()
		tx, _ := httplock.Tx[*sql.Tx](ctx)
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + 1 WHERE id = $1", c.Param("id")); err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err) // rolls back
			return
		}
		c.Status(http.StatusNoContent)
	})
}

func echoRoutes(e *echo.Echo, locker *txlock.Locker) {
	perAccount := echolock.Middleware(locker, func(c echo.Context) (txlock.Key, error) {
		id, err := strconv.ParseInt(c.Param("id"), 10, 64)
		return txlock.Namespace("account").ID(id), err
	})
	e.POST("/accounts/:id/bonus", func(c echo.Context) error {
		ctx := c.Request().Context()
		tx, _ := httplock.Tx[*sql.Tx](ctx)
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + 1 WHERE id = $1", c.Param("id")); err != nil {
			return err // rolls back
		}
		return c.NoContent(http.StatusNoContent)
	}, perAccount)
}

func chiRoutes(r chi.Router, locker *pgxlock.Locker) {
	perAccount := httplock.Middleware(locker, func(r *http.Request) (txlock.Key, error) {
		id, err := strconv.ParseInt(chi.URLParam(r, "id"), 10, 64)
		return txlock.Namespace("account").ID(id), err
	})
	r.With(perAccount).Post("/accounts/{id}/bonus", func(w http.ResponseWriter, r *http.Request) {
		tx, _ := httplock.Tx[pgx.Tx](r.Context())
		if _, err := tx.Exec(r.Context(), "UPDATE accounts SET balance = balance + 1 WHERE id = $1", chi.URLParam(r, "id")); err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
}

func tracedLocker(db *sql.DB) *txlock.Locker {
	return txlock.New(db, otellock.Trace(), txlock.Timeout(5*time.Second))
}
